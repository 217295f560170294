package filelist

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/job/definition"
	"github.com/lanceflow/lanceflow/lanceio"
	"github.com/lanceflow/lanceflow/pipeline"
)

const (
	keyPrefix = "lanceflow.files."
	// format is the version of a pointer, and of the lists that it names.
	format = 1
)

// Owner is whose list it is.
type Owner struct {
	Job   string            `json:"job"`
	Stage string            `json:"stage"`
	Mode  pipeline.ModeKind `json:"mode"`
	// Source is a digest of the URIs, and Definition of all else that decides the rows of a file.
	Source     string `json:"source"`
	Definition string `json:"definition"`
}

func ownerOf(job string, stage pipeline.Stage) Owner {
	read, write := stage.Read, stage.Write
	var key []string
	if write.Mode.Merge != nil {
		key = write.Mode.Merge.Key
	}
	return Owner{
		Job: job, Stage: stage.Name, Mode: write.Mode.Kind, Source: definition.Hash(slices.Sorted(slices.Values(read.URI))),
		Definition: definition.Hash(read.Format, read.Partitioning, read.Schema, read.Columns, read.Filter,
			definition.UntunedSteps(stage.Steps), write.Columns, definition.UntunedAssets(write.Assets), key),
	}
}

func (o Owner) key() string { return keyPrefix + definition.Hash(o.Job, o.Stage, o.Mode)[:16] }

// pointer is an entry of the table's metadata. Every manifest repeats it, so it is small.
type pointer struct {
	Format int `json:"format"`
	Owner
	Chain []string `json:"chain"`
	// Transaction is the UUID of the commit that set the pointer, which lies above the version After.
	Transaction string `json:"transaction"`
	After       uint64 `json:"after"`
}

// find returns the owner's pointer or, after a rename, the one for the same source. It is nil if there is neither.
func (o Owner) find(table *lanceio.Dataset) (adopted *pointer, _ error) {
	if table == nil {
		return nil, nil
	}
	metadata := table.Metadata()
	for _, key := range slices.Sorted(maps.Keys(metadata)) {
		var p pointer
		if !strings.HasPrefix(key, keyPrefix) || json.Unmarshal([]byte(metadata[key]), &p) != nil {
			continue
		}
		// Two merges may well read the same files, each for its own columns.
		isRenamed := p.Mode == o.Mode && p.Source == o.Source && (o.Mode == pipeline.ModeSync || p.Definition == o.Definition)
		if (key == o.key() || isRenamed) && p.Format != format {
			return nil, failure.Unsupported.Errorf("the list of files in %s has format %d, and this lanceflow reads format %d: upgrade it", table.URI(), p.Format, format)
		} else if key == o.key() {
			return &p, nil
		} else if isRenamed && (adopted == nil || p.After > adopted.After) {
			adopted = &p
		}
	}
	return adopted, nil
}
