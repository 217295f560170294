package scan

import (
	"context"
	"slices"

	"github.com/lanceflow/lanceflow/lanceio/internal/fileread"
	"github.com/lanceflow/lanceflow/lanceio/internal/manifest"
	"github.com/lanceflow/lanceflow/lanceio/internal/table"
	"github.com/lanceflow/lanceflow/lanceio/internal/tablepb"
)

// MayHaveNulls is lanceio's Dataset.MayHaveNulls.
func MayHaveNulls(ctx context.Context, t *table.Table, m *manifest.Manifest, fragmentID uint64, name string) (bool, error) {
	fragment, column := m.Fragment(fragmentID), m.Schema.Column(name)
	if fragment == nil || column == nil {
		return true, nil
	}
	holders := slices.DeleteFunc(slices.Clone(fragment.Files), func(file *tablepb.DataFile) bool { return !manifest.Holds(file, column) })
	leaf := column
	for len(leaf.Children) > 0 && !leaf.IsPacked() {
		leaf = leaf.Children[0]
	}
	if len(holders) != 1 {
		return true, nil
	}
	i := slices.Index(holders[0].Fields, leaf.ID)
	if i < 0 || i >= len(holders[0].Columns) {
		return true, nil
	}
	object, uri, err := t.OpenData(ctx, m, holders[0])
	if err != nil {
		return true, err
	}
	defer object.Close()
	file, err := fileread.Open(object, object.Size(), uri)
	if err != nil {
		return true, err
	}
	return file.MayHaveNulls(ctx, holders[0].Columns[i])
}
