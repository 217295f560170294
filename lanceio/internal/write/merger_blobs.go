package write

import (
	"fmt"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/blobs"
	"github.com/lanceflow/lanceflow/lanceio/internal/schema"
)

// compareBlobs is [Merger.compare] for a blob column of the dataset.
func (m *Merger) compareBlobs(matches []match, column *schema.Field) (same, different []match, err error) {
	if len(matches) == 0 {
		return nil, nil, nil
	}
	w, names := m.updates, []string{column.Name}
	conformer, window := NewConformer(&schema.Schema{Fields: []*schema.Field{column}}), make([][]blobs.Value, len(m.window))
	for i, rows := range m.window {
		given := arrowx.Project(rows, names)
		defer given.Release()
		conformed, err := conformer.Conform(w.options.Allocator, given)
		if err != nil {
			return nil, nil, err
		}
		defer conformed.Release()
		if window[i], err = blobs.Values(conformed.Column(0)); err != nil {
			return nil, nil, fmt.Errorf("column %q: %w", column.Name, err)
		}
	}
	err = m.eachOld(matches, names, func(old arrow.RecordBatch, matches []match) error {
		theirs, err := blobs.Values(old.Column(0))
		if err != nil {
			return err
		}
		ours := make([]blobs.Value, len(matches))
		for i, match := range matches {
			ours[i] = window[match.Batch][match.Row]
		}
		equal, err := blobs.Equal(w.ctx, w.table.LocateBlob, ours, theirs)
		if err != nil {
			return fmt.Errorf("column %q: %w", column.Name, err)
		}
		for i, match := range matches {
			if equal[i] {
				same = append(same, match)
			} else {
				different = append(different, match)
			}
		}
		return nil
	})
	return same, different, err
}
