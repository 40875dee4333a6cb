# These small inputs are easy to get wrong. tests/suite/render/faults.rs runs each through the binary.
#
# A case is the stack `web` in `apps` (`spec`), other `objects`, and the `files` of the GitRepository `repo`. `binary` adds files in base64.
# `encrypt` names files to seal with sops and the flags to use; the key is the Secret `sops-age`. `append` adds text afterwards.
# `args` defaults to `render`. A case expects `values`, or `exit` with texts that the output `has` and `lacks`.

- name: items of one list that share a merge key are all kept
  files: {a.yaml: "ports:\n- {port: 53, protocol: TCP}\n- {port: 53, protocol: UDP}\n", b.yaml: "ports: [{port: 80}]"}
  spec:
    layers: [{sourceRef: &repo {kind: GitRepository, name: repo}, valuesFiles: [a.yaml, b.yaml]}]
    lists: [{path: ports, strategy: merge, key: port}]
  values: {ports: [{port: 53, protocol: TCP}, {port: 53, protocol: UDP}, {port: 80}]}
- name: a later item that matches two earlier ones is ambiguous
  files: {a.yaml: "ports:\n- {port: 53, protocol: TCP}\n- {port: 53, protocol: UDP}\n", b.yaml: "ports: [{port: 53, name: dns}]"}
  spec:
    layers: [{sourceRef: *repo, valuesFiles: [a.yaml, b.yaml]}]
    lists: [{path: ports, strategy: merge, key: port}]
  exit: 2
  has: [InvalidValues, "b.yaml:1"]
- name: a keystore is not text
  binary: {store.p12: MIL//gA=}
  spec: {layers: [{sourceRef: *repo, valuesFiles: [store.p12], literal: true, targetPath: store}]}
  exit: 2
  has: [InvalidValues, store.p12, UTF-8]
- name: YAML that sops sealed in its binary format is still YAML
  files: {secrets.yaml.enc: "db:\n  password: s3\n"}
  encrypt: {secrets.yaml.enc: []}
  spec: {layers: [{sourceRef: *repo, valuesFiles: [secrets.yaml.enc]}], decryption: &sops {provider: sops, secretRef: {name: sops-age}}}
  args: render --secrets show
  values: {db: {password: s3}}
- name: dotenv ciphertext is never a value
  files: {app.env: "TOKEN=abc\n"}
  encrypt: {app.env: []}
  spec: {layers: [{sourceRef: *repo, valuesFiles: [app.env], targetPath: env}]}
  exit: 2
  has: [DecryptionFailed]
  lacks: ["ENC["]
- name: an alias between clear values under mac_only_encrypted
  files: {s.yaml: "password: s3\n"}
  encrypt: {s.yaml: [--mac-only-encrypted, --encrypted-regex, "^password$"]}
  append: {s.yaml: "tag: &t b\nother: *t\n"}
  spec: {layers: [{sourceRef: *repo, valuesFiles: [s.yaml]}], decryption: *sops}
  args: render --secrets show
  values: {password: s3, tag: b, other: b}
- name: a directory's dotfiles and kustomization are not values
  files: {.sourceignore: "docs/\n", d/v.yaml: "a: 1", d/.sops.yaml: "creation_rules: []", d/kustomization.yaml: "resources: []"}
  spec: {layers: [{sourceRef: *repo, valuesFiles: [d]}]}
  values: {a: 1}
- name: an optional list jsonPath that finds nothing is skipped
  objects: [{kind: ConfigMap, name: facts, data: {a: b}}]
  spec:
    layers:
      - values: {ips: [fallback]}
      - {objects: {apiVersion: v1, kind: ConfigMap, name: facts, jsonPath: "$.status.ingress[*].ip"}, targetPath: ips, optional: true}
  values: {ips: [fallback]}
- name: a shared decryption key cannot be taken as a layer
  objects:
    - {kind: Secret, name: key, meta: {namespace: flux-system, annotations: {valfold.dev/share-with: apps}}, stringData: {id.agekey: AGE-SECRET-KEY-1EXAMPLE}}
  spec: {layers: [{sourceRef: {kind: Secret, name: key, namespace: flux-system}, asMap: true}]}
  args: render --secrets show
  exit: 2
  has: [AccessDenied]
  lacks: [AGE-SECRET-KEY]
- name: a file outside sparseCheckout is not in the artifact
  files: {values/v.yaml: "a: 1", apps/b.yaml: "b: 1"}
  objects: [{kind: GitRepository, name: repo, spec: {url: "https://example.com/r", interval: 1h, sparseCheckout: [apps]}}]
  spec: {layers: [{sourceRef: *repo, valuesFiles: [values/v.yaml]}]}
  exit: 2
  has: [FileNotFound, sparseCheckout]
- name: a path with .. that stays inside the source
  files: {a/c.yaml: "a: 1"}
  spec: {layers: [{sourceRef: *repo, valuesFiles: [a/b/../c.yaml]}]}
  values: {a: 1}
- name: JSON with an emoji as most encoders escape it
  files: {v.json: '{"m": "\ud83d\ude00"}'}
  spec: {layers: [{sourceRef: *repo, valuesFiles: [v.json]}]}
  values: {m: "\U0001F600"}
- name: conflict markers are named
  files: {v.yaml: "a: 1\n<<<<<<< HEAD\nb: 1\n=======\nb: 2\n>>>>>>> topic\n"}
  spec: {layers: [{sourceRef: *repo, valuesFiles: [v.yaml]}]}
  exit: 2
  has: [conflict, "v.yaml:2"]
- name: a default covers a missing parent
  files: {t.yaml: "port: {{ vars.db.port | default(5432) }}"}
  spec: {layers: [{sourceRef: *repo, valuesFiles: [t.yaml], template: true}]}
  values: {port: 5432}
- name: a keystore is not text in asMap either
  objects: [{kind: Secret, name: s, data: {store.p12: MIL//gA=}}]
  spec: {layers: [{sourceRef: {kind: Secret, name: s}, asMap: true}]}
  exit: 2
  has: [InvalidValues, store.p12, UTF-8]
- name: nor is a keystore that sops sealed
  binary: {store.p12: MIL//gA=}
  encrypt: {store.p12: []}
  spec: {layers: [{sourceRef: *repo, valuesFiles: [store.p12], literal: true, targetPath: store}], decryption: *sops}
  exit: 2
  has: [InvalidValues, store.p12, UTF-8]
- name: YAML in sops' binary format is secret
  files: {s.enc: "password: hunter2\n"}
  encrypt: {s.enc: []}
  spec: {layers: [{sourceRef: *repo, valuesFiles: [s.enc]}], decryption: *sops}
  args: explain
  exit: 0
  has: ["password: ***"]
  lacks: [hunter2]
- name: a sealed key named data stays a key
  files: {a.json: '{"data": "k: 1"}', b.yaml: "data: 'k: 2'"}
  encrypt: {a.json: [], b.yaml: []}
  spec:
    layers: [{sourceRef: *repo, valuesFiles: [a.json], targetPath: a}, {sourceRef: *repo, valuesFiles: [b.yaml], targetPath: b}]
    decryption: *sops
  args: render --secrets show
  values: {a: {data: "k: 1"}, b: {data: "k: 2"}}
- name: INI ciphertext is never a value
  files: {app.ini: "[db]\npassword = abc\n"}
  encrypt: {app.ini: []}
  spec: {layers: [{sourceRef: *repo, valuesFiles: [app.ini], targetPath: ini}], decryption: *sops}
  exit: 2
  has: [DecryptionFailed, INI]
  lacks: ["ENC["]
- name: dotenv ciphertext is never a template's value
  files: {app.env: "TOKEN=abc\nNAME_unencrypted={{ stack.name }}\n"}
  encrypt: {app.env: []}
  spec: {layers: [{sourceRef: *repo, valuesFiles: [app.env], targetPath: env, template: true}]}
  exit: 2
  has: [DecryptionFailed]
  lacks: ["ENC["]
- name: ciphertext that lost its metadata is never a value
  files: {v.yaml: "a: 1\npassword: ENC[AES256_GCM,data:AA==,iv:AA==,tag:AA==,type:str]\n"}
  spec: {layers: [{sourceRef: *repo, valuesFiles: [v.yaml]}]}
  exit: 2
  has: [DecryptionFailed, "v.yaml:2"]
- name: an encrypted manifest for another reader is passed on
  files: {v.yaml: "extra: {a: &c 'ENC[AES256_GCM,data:AA==]', sops: {mac: *c}}"}
  spec: {layers: [{sourceRef: *repo, valuesFiles: [v.yaml]}]}
  values: {extra: {a: "ENC[AES256_GCM,data:AA==]", sops: {mac: "ENC[AES256_GCM,data:AA==]"}}}
- name: a glob passes over dotfiles and a kustomization, unless they are named
  files: {d/v.yaml: "a: 1", d/.x.yaml: "x: 1", d/.z.yaml: "z: 1", d/kustomization.yaml: "resources: []"}
  spec: {layers: [{sourceRef: *repo, valuesFiles: ["d/*.yaml", d/.z.yaml]}]}
  values: {a: 1, z: 1}
- name: asMap takes keys that start with a dot
  objects: [{kind: ConfigMap, name: c, data: {.env: a}}]
  spec: {layers: [{sourceRef: {kind: ConfigMap, name: c}, asMap: true}]}
  values: {.env: a}
- name: a variable cannot lead a path out of its directory
  files: {prod/v.yaml: "a: 1"}
  spec:
    variables: [{values: {app: ../prod}}]
    layers: [{sourceRef: *repo, valuesFiles: ["dev/{{ vars.app }}/v.yaml"]}]
  exit: 2
  has: [TemplateFailed, "may not hold .."]
- name: an object without a namespace is named without one
  objects: [{kind: ConfigMap, name: v, meta: {namespace: null}, data: {values.yaml: 1}}]
  spec: {layers: [{sourceRef: {kind: ConfigMap, name: v}}]}
  args: render -n apps
  exit: 2
  has: [ConfigMap/v]
