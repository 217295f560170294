package lanceio

import (
	"context"
	"slices"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/lanceio/internal/write"
)

// openFamilies is how many of the latest families a fragment is tried in.
const openFamilies = 8

// families numbers sets of fragments whose dictionaries with narrow indices fit in one file. Joining others would
// give as many files again, and be due for ever. It reads those columns, and returns nil if there are none.
func (d *Dataset) families(ctx context.Context, fragments []uint64) (map[uint64]int, error) {
	var columns []string
	for _, field := range d.Schema().Fields() {
		if write.HasCategories(field.Type) {
			columns = append(columns, field.Name)
		}
	}
	if columns == nil {
		return nil, nil
	}
	familyOf := map[uint64]int{}
	var families []*write.Categories
	for _, id := range fragments {
		own, fits, err := d.categoriesOf(ctx, id, columns)
		if err != nil {
			return nil, err
		}
		first := max(len(families)-openFamilies, 0)
		clear(families[:first])
		i := slices.IndexFunc(families[first:], func(family *write.Categories) bool { return fits && family != nil && family.Absorb(own) })
		if familyOf[id] = first + i; i < 0 && fits {
			familyOf[id], families = len(families), append(families, own)
		} else if i < 0 {
			familyOf[id], families = len(families), append(families, nil)
		}
	}
	return familyOf, nil
}

// categoriesOf reports false for a fragment that has too many by itself.
func (d *Dataset) categoriesOf(ctx context.Context, fragment uint64, columns []string) (_ *write.Categories, fits bool, _ error) {
	scan, err := d.Scan(ctx, ScanOptions{Columns: columns, Fragments: []uint64{fragment}, Allocator: arrowx.Pool})
	if err != nil {
		return nil, false, err
	}
	defer scan.Release()
	categories := &write.Categories{}
	for fits = true; fits && scan.Next(); {
		fits = categories.Add(scan.RecordBatch()) == nil
	}
	return categories, fits, scan.Err()
}
