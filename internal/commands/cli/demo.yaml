# Edit this file, or those in photos/, and run it with: lanceflow run pipeline.yaml
name: demo
stages:
  - name: ingest                   # reads only the files that have changed
    read: {uri: photos/}
    write: {uri: photos.lance, mode: sync}

  - name: label                    # computes only captions that it has not seen; a map step would call your model
    read: {uri: photos.lance}
    steps:
      - with_columns: ["regexp_extract(caption, '^a \\w+ \\w+ (\\w+)') AS subject"]
    write: {uri: photos.lance, columns: [subject], mode: {add_columns: {refresh: true}}}

  - name: maintain                 # does only what is due
    maintain:
      uri: photos.lance
      compact: {}
      indexes: [{column: subject, type: btree}]
      cleanup: {older_than: 7d}
