// Package catalog lists the kinds of stage.
package catalog

import (
	"context"
	"errors"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/job/definition"
	"github.com/lanceflow/lanceflow/internal/job/kind"
	"github.com/lanceflow/lanceflow/internal/job/kind/columns"
	"github.com/lanceflow/lanceflow/internal/job/kind/deletion"
	"github.com/lanceflow/lanceflow/internal/job/kind/files"
	"github.com/lanceflow/lanceflow/internal/job/kind/filesync"
	"github.com/lanceflow/lanceflow/internal/job/kind/maintain"
	"github.com/lanceflow/lanceflow/internal/job/kind/merge"
	"github.com/lanceflow/lanceflow/internal/job/kind/refresh"
	"github.com/lanceflow/lanceflow/internal/job/kind/rows"
	"github.com/lanceflow/lanceflow/internal/job/lancetarget"
	"github.com/lanceflow/lanceflow/lanceio"
	"github.com/lanceflow/lanceflow/pipeline"
)

// Kinds is the [kind.Catalog] of all kinds.
type Kinds struct{}

type name struct {
	format string
	mode   pipeline.ModeKind
}

var kinds = map[name]kind.Kind{
	{pipeline.FormatLance, pipeline.ModeCreate}:         rows.Kind{},
	{pipeline.FormatLance, pipeline.ModeOverwrite}:      rows.Kind{},
	{pipeline.FormatLance, pipeline.ModeAppend}:         rows.Kind{},
	{pipeline.FormatLance, pipeline.ModeAddColumns}:     columns.Kind{},
	{pipeline.FormatLance, definition.Refresh}:          refresh.Kind{},
	{pipeline.FormatLance, definition.Maintain}:         maintain.Kind{},
	{pipeline.FormatLance, pipeline.ModeSync}:           filesync.Kind{},
	{pipeline.FormatLance, pipeline.ModeMerge}:          merge.Kind{},
	{pipeline.FormatLance, pipeline.ModeDelete}:         deletion.Kind{},
	{pipeline.FormatLanceFiles, pipeline.ModeCreate}:    files.Kind{},
	{pipeline.FormatLanceFiles, pipeline.ModeOverwrite}: files.Kind{},
	{pipeline.FormatLanceFiles, pipeline.ModeAppend}:    files.Kind{},
	{pipeline.FormatParquet, pipeline.ModeCreate}:       files.Kind{},
	{pipeline.FormatParquet, pipeline.ModeOverwrite}:    files.Kind{},
	{pipeline.FormatParquet, pipeline.ModeAppend}:       files.Kind{},
}

// For implements [kind.Catalog].
func (Kinds) For(format string, mode pipeline.ModeKind) (kind.Kind, error) {
	if k, known := kinds[name{format, mode}]; known {
		return k, nil
	}
	return nil, failure.Unsupported.Errorf("this lanceflow cannot write the format %s in the mode %s: upgrade it", format, mode)
}

// FirstNaming implements [kind.Catalog].
func (Kinds) FirstNaming(ctx context.Context, uri string, after uint64, matches func(name string) bool) (uint64, error) {
	version, err := lancetarget.FirstNaming(ctx, uri, after, matches)
	if errors.Is(err, lanceio.ErrNotFound) {
		return files.FirstNaming(ctx, uri, after, matches)
	}
	return version, err
}
