# Keeps a searchable table of the documents in notes/. Edit them and run it again: only new text reaches the model.
# Start any server of embeddings, such as llama-server -m MODEL.gguf --port 8081 --embeddings, and give its vectors' length:
#
# lanceflow run examples/docs/pipeline.yaml --set OUT=/tmp/docs.lance --set URL=http://127.0.0.1:8081/v1 --set MODEL=my-model --set WIDTH=768
name: docs
transforms:
  embed: {openai_embeddings: {base_url: "${URL}", api_key_env: EMBEDDINGS_API_KEY}}
stages:
  - name: chunks
    read: {uri: "notes/**/*.md", format: files}
    steps:
      - with_columns: ["CAST(content AS string) AS text"]
      - chunk: {column: text, size: 400, overlap: 40}
      - select: [path, chunk_index, text]
    write: {uri: "${OUT}", mode: sync}

  - name: embed
    read: {uri: "${OUT}"}
    steps:
      - map:
          transform: embed
          inputs: [text]
          params: {model: "${MODEL}"}
          outputs: [{name: vector, type: "fixed_size_list<float32, ${WIDTH}>"}]
    write: {uri: "${OUT}", columns: [vector], mode: {add_columns: {refresh: true}}}
