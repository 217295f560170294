name: embedded
transforms:
  embed: {command: [python3, embed.py]}
stages:
  - name: ingest
    read: {uri: ../captions.jsonl}
    write: {uri: "${OUT}", mode: sync}

  - name: embed
    read: {uri: "${OUT}", columns: [caption]}
    steps:
      - map:
          transform: embed
          version: hashed-words-1    # change it with the model, and every row is computed again
          params: {dimensions: 8}
          outputs: [{name: embedding, type: "fixed_size_list<float32, 8>"}]
    write: {uri: "${OUT}", columns: [embedding], mode: {add_columns: {refresh: true}}}
