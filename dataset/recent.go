package dataset

import (
	"slices"
	"sync"

	"github.com/lanceflow/lanceflow/dataset/internal/format"
)

// recentFiles keeps the footers of the last files that a source's shards have read. One with thousands of
// row groups has a long footer and many shards, so parsing it for each would take the square of its size.
type recentFiles struct {
	mu    sync.Mutex
	files []recentFile // the latest first
}

type recentFile struct {
	key  inputKey
	file format.File
}

func (r *recentFiles) find(in input) format.File {
	if r == nil {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if i := slices.IndexFunc(r.files, func(f recentFile) bool { return f.key == in.key() }); i >= 0 {
		return r.files[i].file
	}
	return nil
}

// keep takes a file that is known to be the planned state of its input.
func (r *recentFiles) keep(f *opened) {
	const most = 2 // shards run in order
	if _, hasRowGroups := f.File.(format.Statistics); r == nil || !hasRowGroups {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	others := slices.DeleteFunc(r.files, func(other recentFile) bool { return other.key == f.input.key() })
	r.files = append([]recentFile{{f.input.key(), f.File}}, others[:min(len(others), most-1)]...)
}
