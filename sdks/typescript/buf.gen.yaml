version: v2
inputs:
  - directory: ../../protos
plugins:
  - local: protoc-gen-es
    out: src/cloud/generated
    opt: target=ts,import_extension=js
