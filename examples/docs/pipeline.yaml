# Keeps a searchable table of the documents in notes/. See docs/documents.md.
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
    write: {uri: docs.lance, mode: sync}

  - name: embed
    read: {uri: docs.lance}
    steps:
      - map:
          transform: embed
          inputs: [text]
          params: {model: "${MODEL}"}
          outputs: [{name: vector, type: "fixed_size_list<float32, ${WIDTH}>"}]
    write: {uri: docs.lance, columns: [vector], mode: {add_columns: {refresh: true}}}

  - name: maintain
    maintain:
      uri: docs.lance
      compact: {}
      indexes: [{column: vector, type: ivf_flat, metric: cosine}]
      cleanup: {older_than: 7d}
