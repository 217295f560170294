# lanceflow server &
# go run ./examples/go-worker &
# lanceflow run examples/go-worker/pipeline.yaml --address localhost:7233 --set OUT=/tmp/words.lance
name: words
stages:
  - name: count
    read: {uri: ../captions.jsonl}
    steps:
      - map:
          transform: count_words
          inputs: [caption]
          outputs: [{name: words, type: int32}]
    write: {uri: "${OUT}"}
