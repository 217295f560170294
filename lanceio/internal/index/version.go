package index

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"slices"
	"strings"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/RoaringBitmap/roaring/v2/roaring64"
	"github.com/google/uuid"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/lanceio/internal/index/indexfile"
	"github.com/lanceflow/lanceflow/lanceio/internal/index/ivf"
	"github.com/lanceflow/lanceflow/lanceio/internal/manifest"
	"github.com/lanceflow/lanceflow/lanceio/internal/table"
	"github.com/lanceflow/lanceflow/lanceio/internal/tablepb"
)

// anyVector is the type of a vector index whose files have not told more.
const anyVector = "vector"

// Version is the one of a table from which indexes are built.
type Version struct {
	Table    *table.Table
	Manifest *manifest.Manifest
}

func idOf(segment *tablepb.Index) string {
	id, _ := uuid.FromBytes(segment.Uuid.GetValue()) // a wrong one names no folder
	return id.String()
}

// typeOf goes by a segment's record alone.
func typeOf(segment *tablepb.Index) string {
	url := segment.Details.GetTypeUrl()
	name := strings.ToLower(strings.TrimSuffix(url[strings.LastIndex(url, ".")+1:], "IndexDetails"))
	if name == "inverted" {
		return "full_text"
	}
	return cmp.Or(name, "unknown")
}

func named(section *tablepb.IndexSection, name string) []*tablepb.Index {
	return slices.DeleteFunc(slices.Clone(section.Indexes), func(segment *tablepb.Index) bool { return segment.Name != name })
}

func (v Version) files(prefix string) indexfile.Files {
	version, _ := v.Manifest.StorageVersion() // planning has checked it
	return indexfile.Files{Store: v.Table.Store, Prefix: prefix, Version: version}
}

func (v Version) segmentFiles(id string) indexfile.Files {
	return v.files(manifest.IndexesDir + "/" + id + "/")
}

// covered returns the fragments that segments answer for.
func (v Version) covered(segments ...*tablepb.Index) *roaring.Bitmap {
	covered := roaring.New()
	for _, segment := range segments {
		if some := manifest.Coverage(segment); some != nil {
			covered.Or(some)
		}
	}
	covered.And(v.Manifest.FragmentIDs())
	return covered
}

func (v Version) rowsIn(fragments *roaring.Bitmap) (live, physical int64) {
	for id := range roaring.Values(fragments) {
		f := v.Manifest.Fragment(uint64(id))
		live, physical = live+manifest.LiveRows(f), physical+int64(f.PhysicalRows)
	}
	return live, physical
}

// liveIDs returns those by which an index knows the live rows of some fragments.
func (v Version) liveIDs(ctx context.Context, fragments *roaring.Bitmap) (*roaring64.Bitmap, error) {
	live := roaring64.New()
	var ids []uint64
	for id := range roaring.Values(fragments) {
		f := v.Manifest.Fragment(uint64(id))
		var err error
		if ids, err = v.Table.AppendLiveOffsets(ctx, v.Manifest, f, ids[:0]); err != nil {
			return nil, err
		}
		if v.Manifest.HasStableRowIDs() {
			stable, err := v.Table.RowIDs(ctx, f)
			if err != nil {
				return nil, err
			}
			stable.Lookup(ids)
		} else {
			for i := range ids {
				ids[i] |= f.Id << 32
			}
		}
		live.AddMany(ids)
	}
	return live, nil
}

// Info has the fields of lanceio.Index.
type Info struct {
	Name, Type, Metric         string
	Columns                    []string
	Segments                   int
	RowsCovered, RowsUncovered int64
}

// List describes every index but Lance's own records.
func (v Version) List(ctx context.Context) (all []Info, _ error) {
	section, err := v.Manifest.ParseIndexes()
	if err != nil {
		return nil, err
	}
	for _, first := range section.Indexes {
		segments := named(section, first.Name)
		if first != segments[0] || strings.HasPrefix(first.Name, "__lance") {
			continue
		}
		kind, err := v.kindOf(ctx, first)
		if err != nil {
			return nil, err
		}
		info := Info{Name: first.Name, Type: kind.Type, Metric: kind.Metric, Segments: len(segments)}
		for field := range v.Manifest.Schema.All() {
			if slices.Contains(first.Fields, field.ID) {
				info.Columns = append(info.Columns, field.Name)
			}
		}
		info.RowsCovered, _ = v.rowsIn(v.covered(segments...))
		info.RowsUncovered = v.Manifest.LiveRows() - info.RowsCovered
		all = append(all, info)
	}
	return all, nil
}

// kindOf returns a segment's type and, for vectors, its metric and sub-vectors. Its record tells them, or else its files.
// An index that has not been trained has no files.
func (v Version) kindOf(ctx context.Context, segment *tablepb.Index) (kind ivf.Layout, err error) {
	if typeOf(segment) == anyVector {
		if kind = ivf.LayoutIn(segment.Details.Value); kind.Type == "" && segment.BaseId == nil {
			recorded := kind.Metric
			kind, err = ivf.ReadHeading(ctx, v.segmentFiles(idOf(segment)))
			kind.Metric = cmp.Or(kind.Metric, recorded)
		}
	}
	kind.Type = cmp.Or(kind.Type, typeOf(segment))
	return kind, unlessUnreadable(err)
}

// unlessUnreadable drops an error that says that a segment is gone, damaged or in a layout that we do not know.
func unlessUnreadable(err error) error {
	if errors.Is(err, fs.ErrNotExist) || failure.BadInput.Is(err) || failure.Unsupported.Is(err) {
		return nil
	}
	return err
}
