# flux bootstrap fills this in.
