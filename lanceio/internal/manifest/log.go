package manifest

import (
	"bytes"

	"google.golang.org/protobuf/encoding/protowire"
)

// LogIndex turns on a write-ahead log, to which official Lance sends upserts without making a version.
const LogIndex = "__lance_mem_wal"

// Log reports whether the version has a write-ahead log, and whether that may lie outside the dataset's folder.
func (m *Manifest) Log() (present, elsewhere bool, err error) {
	if !bytes.Contains(m.Indexes, []byte(LogIndex)) {
		return false, false, nil
	}
	section, err := m.ParseIndexes()
	if err != nil {
		return false, false, err
	}
	for _, index := range section.Indexes {
		if index.Name == LogIndex {
			// The first form of the details lists logs, each with a location. Later, that field is a number.
			const logsField = 1
			return true, messageField(index.Details.GetValue(), logsField) != nil, nil
		}
	}
	return false, false, nil
}

// messageField returns the first message under a field's number, or nil.
func messageField(data []byte, want protowire.Number) []byte {
	for {
		number, kind, size := protowire.ConsumeField(data)
		if size < 0 {
			return nil
		}
		if number == want && kind == protowire.BytesType {
			_, _, tagSize := protowire.ConsumeTag(data)
			message, _ := protowire.ConsumeBytes(data[tagSize:])
			return message
		}
		data = data[size:]
	}
}
