# pip install pyarrow
# lanceflow run examples/python/pipeline.yaml --set OUT=/tmp/embedded.lance
name: embedded
transforms:
  embed: {command: [python3, embed.py]}
stages:
  - name: ingest
    read: {uri: ../captions.jsonl}
    write: {uri: "${OUT}"}

  - name: embed
    read: {uri: "${OUT}", columns: [caption]}
    steps:
      - map:
          transform: embed
          version: hashed-words-1
          params: {dimensions: 8}
          outputs: [{name: embedding, type: "fixed_size_list<float32, 8>"}]
          batch_size: 64
    write:
      uri: "${OUT}"
      columns: [embedding]
      mode: add_columns
