not: [a manifest
