# Every key and mode of a pipeline, for TestRecordRelease, which makes the inputs.
# A release's snapshot holds a copy, so an edit here concerns only the next release.
name: unused
id: every-key
stages:
  - read: {uri: "${B}/in"}
    write: {uri: "${B}/defaults.lance"}

  - name: tuned
    task_queue: gpu
    max_in_flight: 2
    max_attempts: 2
    shard_timeout: 1h
    heartbeat_timeout: 1m
    checkpoint_interval: 5m
    read: {uri: "${B}/in/*.parquet", batch_size: 4, num_shards: 2}
    write:
      uri: ${B}/tuned.lance/
      io: {upload_concurrency: 2, multipart_part_bytes: 6MiB, target_batch_bytes: 16MiB, max_buffered_bytes: 64MiB}

  - name: steps
    read:
      uri: ["${B}/in/part-0002.parquet", "${B}/in/part-0000.parquet"]
      format: parquet
      columns: [text, id]
      filter: "id BETWEEN 1 AND 28 AND NOT (id IN (4, 5) OR text LIKE '%it''s<&>') AND CAST(id AS float64) * -1.5 < 0 AND length(text) IS NOT NULL"
      max_rows: 12
      target_shard_bytes: 1
    steps:
      - filter: id <> 2
      - with_columns: ["id + 1 AS next", "upper(text) AS größe"]
      - map:
          transform: probe
          version: v2
          inputs: [id]
          outputs: [{name: doubled, type: int64}]
          params: {factor: 3, rate: 0.25, big: 12345678901234567890, nested: {b: [1, null, true], a: "<é>"}}
          batch_size: 3
          concurrency: 2
          timeout: 5m
          retry: {attempts: 2, backoff: 1s}
          on_error: skip
      - rename: {text: words, next: after}
      - drop: [after]
      - select: [id, doubled, größe, words]
    write: {uri: "${B}/steps.lance", mode: create, columns: [doubled, id]}

  - name: hive
    read: {uri: "${B}/hive", ignore_hidden: false, filter: "year = 2026 OR id < 5", target_shard_rows: 5}
    write: {uri: "${B}/hive.lance"}
  - name: declared
    read:
      uri: ${B}/hive
      ignore_hidden: true
      partitioning: {hive: [{name: year, type: int16}]}
      schema: [{name: id, type: float64}, {name: text, type: large_string}, {name: absent, type: "fixed_size_list<float32, 2>"}, {name: at, type: "timestamp[us, UTC]"}]
    write: {uri: "${B}/declared.lance"}
  - name: unpartitioned
    read: {uri: "${B}/hive", partitioning: none}
    write: {uri: "${B}/unpartitioned.lance", params: {data_storage_version: stable}}

  - name: jsonl
    read: {uri: "${B}/formats", format: jsonl}
    write: {uri: "${B}/jsonl.lance", params: {data_storage_version: 2.1}}
  - name: csv
    read: {uri: "${B}/formats/a.csv"}
    write: {uri: "${B}/csv.lance", params: {data_storage_version: 2.2}}
  - name: dialect
    read:
      uri: ${B}/formats/a.csv
      types: {column0: string}
      encoding: windows-1252
      csv: {delimiter: ",", quote: none, escape: '\', header: false, skip_rows: 1, null_values: [NULL, "-"]}
    write: {uri: "${B}/dialect.lance"}
  - name: ipc
    read: {uri: "${B}/formats/a.arrow", num_shards: 2}
    write: {uri: "${B}/ipc.lance"}

  - name: params
    read: {uri: "${B}/source.lance", format: lance}
    write:
      uri: ${B}/params.lance
      params:
        max_rows_per_file: 8
        max_rows_per_group: 4
        max_bytes_per_file: 1MB
        data_storage_version: 2.0
        enable_stable_row_ids: true
        enable_v2_manifest_paths: false
        auto_cleanup: {interval: 5, older_than: 7d}
        transaction_properties: {ticket: A-1, by: night}
        initial_bases: [{id: 7, name: cold, path: "${B}/cold"}, {id: 8, path: "${B}/root", is_dataset_root: true}]
        target_base_names_or_paths: [cold]
  - name: append
    read: {uri: "${B}/source.lance", version: whole, target_shard_rows: 5}
    write: {uri: "${B}/append.lance", mode: append, params: {skip_auto_cleanup: true}}
  - name: overwrite
    read: {uri: "${B}/source.lance", version: 1, columns: [id]}
    write:
      uri: ${B}/overwrite.lance
      mode: overwrite
      params: {initial_bases: [{id: 2, path: "${B}/warm"}], target_bases: [2]}

  - name: strict
    read: {uri: "${B}/strict.lance", num_shards: 1}
    steps: [{map: {transform: probe, outputs: [{name: doubled, type: int64}]}}]
    write: {uri: "${B}/strict.lance", mode: add_columns, columns: [doubled]}
  - name: fill
    read: {uri: "${B}/fill.lance", max_rows: 7, target_shard_rows: 5}
    steps: [{with_columns: ["id * 2 AS doubled"]}]
    write: {uri: "${B}/fill.lance", mode: {add_columns: {fill: -1}}, columns: [doubled]}
  - name: fill-each
    read: {uri: "${B}/fill-each.lance", filter: id < 15}
    steps: [{with_columns: ["'done' AS status", "1.5 AS score", "CAST(text AS binary) AS media"]}]
    write:
      uri: ${B}/fill-each.lance
      mode: {add_columns: {fill: {status: not_processed, score: 0.5}}}
      columns: [status, score, media]
      assets: {columns: [media]}
  - name: only-missing
    read: {uri: "${B}/only-missing.lance"}
    steps: [{with_columns: ["id * 0 AS half"]}]
    write: {uri: "${B}/only-missing.lance", mode: {add_columns: {only_missing: true}}, columns: [half]}
  - name: replace
    read: {uri: "${B}/replace.lance", filter: id > 4, target_shard_rows: 5}
    steps: [{with_columns: ["upper(text) AS text"]}]
    write: {uri: "${B}/replace.lance", mode: {add_columns: {replace: true}}, columns: [text]}
  - name: refresh
    read: {uri: "${B}/refresh.lance"}
    steps: [{map: {transform: probe, inputs: [id], outputs: [{name: doubled, type: int64}], error_column: cause}}]
    write: {uri: "${B}/refresh.lance", mode: {add_columns: {refresh: true, existing: keep, retry_failed: true}}, columns: [doubled]}

  - name: sync
    read: {uri: "${B}/in"}
    write: {uri: "${B}/sync.lance", mode: {sync: {allow_mass_delete: true}}}
  - name: inbox
    read: {uri: "${B}/formats/*.csv"}
    write: {uri: "${B}/inbox.lance", mode: {sync: {keep_removed: true}}}
  - name: merge
    read: {uri: "${B}/in/part-0001.parquet"}
    write: {uri: "${B}/merge.lance", mode: {merge: {key: [id, text], delete_missing: true, allow_mass_delete: true}}}
  - name: change-log
    read: {uri: "${B}/in"}
    write: {uri: "${B}/change-log.lance", mode: {merge: {key: [id], only_new_files: true}}}
  - name: delete
    read: {uri: "${B}/delete.lance", filter: id > 4}
    write: {uri: "${B}/delete.lance", mode: delete}

  - name: set-create
    read: {uri: "${B}/set", max_rows: 15}
    steps: [{with_columns: ["CAST(text AS binary) AS media"]}]
    write:
      uri: ${B}/files
      format: lance_files
      assets: {columns: [media], layout: blobs, subdir: media/blocks, target_bytes: 40, max_in_flight: 2, missing: set_null}
  - name: set-overwrite
    read: {uri: "${B}/in"}
    write: {uri: "${B}/files", format: lance_files, mode: overwrite, params: {data_storage_version: 2.0}}
  - name: set-append
    read: {uri: "${B}/in/part-0001.parquet"}
    write: {uri: "${B}/files", format: lance_files, mode: append}
  - name: assets
    read: {uri: "${B}/in", max_rows: 2}
    steps: [{with_columns: ["concat('${B}/formats/', 'a.csv') AS media"]}]
    write: {uri: "${B}/assets.lance", format: lance, assets: {columns: [media], layout: files, missing: drop_row}}

  - name: maintain
    maintain:
      uri: ${B}/delete.lance
      compact: {target_rows: 1000, target_bytes: 1MiB}
      indexes: [{column: id, type: btree, name: by_id}]
      cleanup: {older_than: 1h, keep_versions: 2}

  - name: documents
    read: {uri: "${B}/formats/*.csv", format: files}
    steps:
      - with_columns: ["CAST(content AS string) AS text"]
      - chunk: {column: text, size: 20, overlap: 5}
    write: {uri: "${B}/documents.lance", blobs: [content]}
  - name: export
    read: {uri: "${B}/in/part-{0000..0001}.parquet"}
    write: {uri: "${B}/export", format: parquet, params: {max_rows_per_group: 4}}
