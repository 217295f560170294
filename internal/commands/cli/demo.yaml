# Edit this file and run it with: lanceflow run pipeline.yaml
name: demo
stages:
  - name: ingest
    read:
      uri: photos/                 # Parquet files in Hive folders; those of 2024 are never opened
      filter: "year >= 2025 AND score > 0.2"
      target_shard_rows: 10000
    write:
      uri: photos.lance
      mode: overwrite

  - name: enrich                   # adds two columns, and rewrites nothing
    read:
      uri: photos.lance
      columns: [caption, score]
    steps:
      - with_columns:
          - "length(caption) AS caption_len"
          - "CASE WHEN score > 0.8 THEN 'keep' ELSE 'review' END AS verdict"
    write:
      uri: photos.lance
      columns: [caption_len, verdict]
      mode: add_columns
