resources: [vendor/release.yaml]
