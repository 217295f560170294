package maintain

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/job/filelist"
	"github.com/lanceflow/lanceflow/lanceio"
)

// attemptFolder is the folder in which an attempt writes its assets, and which no other file shares.
var attemptFolder = regexp.MustCompile(`/[0-9a-f]{16}-[0-9a-f]{16}/`)

// assetFinder reads the paths in a table's rows. No mark tells an asset column, and paths get copied, so it reads all text.
type assetFinder struct {
	table   string
	folders []string
	// seen are the fragments that need no second reading.
	seen map[string]bool
	// wanted has the key of each asset that may go, by its end from the attempt's folder on.
	wanted map[string]string
}

func newAssetFinder(table string, folders []string) *assetFinder {
	return &assetFinder{table: table, folders: folders, seen: map[string]bool{}}
}

func (f *assetFinder) forget() { clear(f.seen) }

// pass returns the fragments of a version that have not been seen, newest first, and its columns with text.
func (f *assetFinder) pass(version *lanceio.Dataset) (fragments []uint64, columns []string) {
	if len(f.folders) == 0 {
		return nil, nil
	}
	for _, field := range version.Schema().Fields() {
		if holdsText(field.Type) {
			columns = append(columns, field.Name)
		}
	}
	for _, fragment := range slices.Backward(version.Fragments()) {
		if identity := fmt.Sprint(version.Fingerprint(fragment.ID, columns), fragment.DeletionFile); !f.seen[identity] && columns != nil {
			f.seen[identity], fragments = true, append(fragments, fragment.ID)
		}
	}
	return fragments, columns
}

// note adds the assets in the table's own folder that a version names.
func (f *assetFinder) note(ctx context.Context, version *lanceio.Dataset, keys map[string]bool) error {
	return f.eachText(ctx, version, func() bool { return true }, func(text string) {
		key, isInside := strings.CutPrefix(text, f.table+"/")
		if folder, _, _ := strings.Cut(key, "/"); isInside && slices.Contains(f.folders, folder) && attemptFolder.MatchString(key) {
			keys[strings.Clone(key)] = true
		}
	})
}

// strike removes those that a version names, however it spells the table's folder.
func (f *assetFinder) strike(ctx context.Context, version *lanceio.Dataset, keys map[string]bool) error {
	if f.wanted == nil {
		f.wanted = map[string]string{}
		for key := range keys {
			if !strings.HasPrefix(key, filelist.Folder+"/") {
				f.wanted[tailOf(key)] = key
			}
		}
	}
	return f.eachText(ctx, version, func() bool { return len(f.wanted) > 0 }, func(text string) {
		if tail := tailOf(text); tail != "" {
			delete(keys, f.wanted[tail])
			delete(f.wanted, tail)
		}
	})
}

// maxPathBytes spares long texts the search.
const maxPathBytes = 8192

func tailOf(path string) string {
	if len(path) > maxPathBytes || !strings.Contains(path, "/") {
		return ""
	}
	found := attemptFolder.FindAllStringIndex(path, -1)
	if found == nil {
		return ""
	}
	return path[found[len(found)-1][0]:]
}

func (f *assetFinder) eachText(ctx context.Context, version *lanceio.Dataset, goesOn func() bool, use func(string)) error {
	fragments, columns := f.pass(version)
	if fragments == nil || !goesOn() {
		return nil
	}
	scan, err := version.Scan(ctx, lanceio.ScanOptions{Columns: columns, Fragments: fragments, Allocator: arrowx.Pool})
	if err != nil {
		return err
	}
	defer scan.Release()
	for goesOn() && scan.Next() {
		for _, column := range scan.RecordBatch().Columns() {
			eachText(column, 0, column.Len(), use)
		}
	}
	return scan.Err()
}

func holdsText(t arrow.DataType) bool {
	switch t := t.(type) {
	case *arrow.DictionaryType:
		return holdsText(t.ValueType)
	case arrow.NestedType:
		return slices.ContainsFunc(t.Fields(), func(field arrow.Field) bool { return holdsText(field.Type) })
	}
	return t.ID() == arrow.STRING || t.ID() == arrow.LARGE_STRING
}

// eachText hands on all text in some rows, at any depth.
func eachText(column arrow.Array, start, end int, use func(string)) {
	for row := start; row < end; row++ {
		if column.IsNull(row) {
			continue
		}
		switch values := column.(type) {
		case *array.Dictionary:
			eachText(values.Dictionary(), values.GetValueIndex(row), values.GetValueIndex(row)+1, use)
		case *array.Struct:
			for i := range values.NumField() {
				eachText(values.Field(i), row, row+1, use)
			}
		case array.ListLike:
			first, last := values.ValueOffsets(row)
			eachText(values.ListValues(), int(first), int(last), use)
		case interface{ Value(int) string }:
			use(values.Value(row))
		default:
			return
		}
	}
}
