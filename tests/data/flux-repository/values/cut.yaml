second: 2
