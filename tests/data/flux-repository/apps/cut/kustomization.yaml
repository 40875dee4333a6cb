resources: [release.yaml]
generatorOptions: {disableNameSuffixHash: true}
configMapGenerator: [{name: cut, files: [values.yaml, extra/third.yaml, renamed.yaml]}]
