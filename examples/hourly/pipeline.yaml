# Takes in the Parquet files of events/. See docs/hourly.md.
name: events
stages:
  - name: ingest
    read: {uri: events/, filter: "kind != 'ping'"}
    write: {uri: events.lance, mode: sync}

  - name: maintain
    maintain:
      uri: events.lance
      compact: {}
      indexes: [{column: user_id, type: btree}]
      cleanup: {older_than: 1d}
