package fileread

import (
	"context"
	"fmt"
	"slices"

	"github.com/lanceflow/lanceflow/lanceio/internal/filepb"
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread/fault"
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread/fetch"
	"github.com/lanceflow/lanceflow/lanceio/internal/schema"
)

var layersWithoutNulls = []filepb.RepDefLayer{
	filepb.RepDefLayer_REPDEF_ALL_VALID_ITEM, filepb.RepDefLayer_REPDEF_ALL_VALID_LIST, filepb.RepDefLayer_REPDEF_EMPTYABLE_LIST,
}

// MayHaveNulls is false only if the metadata of a column's pages shows that neither it nor any of its parents has a null.
func (f *File) MayHaveNulls(ctx context.Context, index int32) (bool, error) {
	if f.version == schema.V2_0 || index < 0 || int(index) >= min(len(f.metadata), len(f.fieldOf)) {
		return true, nil
	}
	p := &planner{file: f, source: f.source(ctx), used: []int32{index}, columns: map[int32]*fetch.Column{}}
	defer p.source.Close()
	if err := fault.Guard(p.loadColumns); err != nil {
		return true, fmt.Errorf("%s: %w", f.name, err)
	}
	return p.columns[index].Rows() != f.rows || slices.ContainsFunc(p.columns[index].Pages, mayHaveNulls), nil
}

func mayHaveNulls(page fetch.PageInfo) bool {
	var stored filepb.PageLayout
	if fetch.Describe(page.Encoding, filepb.PageLayoutURL, &stored) != nil {
		return true
	}
	layers := slices.Concat(stored.GetMiniBlockLayout().GetLayers(), stored.GetFullZipLayout().GetLayers())
	return len(layers) == 0 || slices.ContainsFunc(layers, func(layer filepb.RepDefLayer) bool { return !slices.Contains(layersWithoutNulls, layer) })
}
