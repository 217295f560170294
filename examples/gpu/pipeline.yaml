# Adds a vector to each caption of the demo's table. See docs/gpu.md.
name: backfill
transforms:
  embed: {command: [python3, embed.py]}
stages:
  - name: embed
    task_queue: gpu                  # only workers of this queue run the model
    read:
      uri: lanceflow-demo/photos.lance
      max_rows: ${BUDGET}            # the most rows that one job gives the model
      target_shard_rows: 10000
    steps:
      - map:
          transform: embed
          inputs: [caption]
          params: {model: "${MODEL}"}
          outputs: [{name: vector, type: "fixed_size_list<float32, 384>"}]
          batch_size: 256
    write: {uri: lanceflow-demo/photos.lance, columns: [vector], mode: {add_columns: {refresh: true}}}
