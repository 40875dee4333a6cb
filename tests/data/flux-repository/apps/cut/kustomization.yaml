resources: [release.yaml]
configMapGenerator: [{name: cut, files: [values.yaml], options: {disableNameSuffixHash: true}}]
