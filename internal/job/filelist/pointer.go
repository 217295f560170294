package filelist

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/sourceformat"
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
	owner := Owner{
		Job: job, Stage: stage.Name, Mode: write.Mode.Kind, Source: definition.Hash(slices.Sorted(slices.Values(read.URI))),
		Definition: definition.WithBlobs(definition.Hash(read.Format, read.Partitioning, read.Schema, read.Columns, read.Filter,
			definition.UntunedSteps(stage.Steps), write.Columns, definition.UntunedAssets(write.Assets), key), write),
	}
	if len(read.Types) > 0 || read.Encoding != "" || !sourceformat.CSV(read.CSV).IsZero() {
		owner.Definition = definition.Hash(owner.Definition, read.Types, read.CSV, read.Encoding)
	}
	if read.Format == sourceformat.Files { // whose column path is relative to the URIs
		owner.Definition = definition.Hash(owner.Definition, owner.Source)
	}
	return owner
}

// pointer is an entry of the table's metadata. Every manifest repeats it, so it is small.
type pointer struct {
	Format int `json:"format"`
	Owner
	Chain []string `json:"chain"`
	// Transaction is the UUID of the commit that set the pointer, which lies above the version After.
	Transaction string `json:"transaction"`
	After       uint64 `json:"after"`

	// key is where it is stored. It stays when the stage is renamed or edited.
	key string
}

func pointersOf(table *lanceio.Dataset) (pointers []*pointer) {
	if table == nil {
		return nil
	}
	metadata := table.Metadata()
	for _, key := range slices.Sorted(maps.Keys(metadata)) {
		if p := (&pointer{key: key}); strings.HasPrefix(key, keyPrefix) && json.Unmarshal([]byte(metadata[key]), p) == nil {
			pointers = append(pointers, p)
		}
	}
	return pointers
}

// kinship is 0 for another stage's pointer. The source counts for more than the name, which may be just a position in the pipeline.
func (o Owner) kinship(p *pointer) (degree int) {
	if p.Mode != o.Mode {
		return 0
	}
	// Two merges may well read the same files, each for its own columns.
	if p.Source == o.Source && (o.Mode == pipeline.ModeSync || p.Definition == o.Definition) {
		degree += 2
	}
	if p.Job == o.Job && p.Stage == o.Stage {
		degree++
	}
	return degree
}

// find returns the owner's pointer, or nil.
func (o Owner) find(table *lanceio.Dataset) (*pointer, error) {
	pointers := slices.DeleteFunc(pointersOf(table), func(p *pointer) bool { return o.kinship(p) == 0 })
	if len(pointers) == 0 {
		return nil, nil
	}
	p := slices.MaxFunc(pointers, func(a, b *pointer) int { return cmp.Or(o.kinship(a)-o.kinship(b), cmp.Compare(a.After, b.After)) })
	if p.Format != format {
		return nil, failure.Unsupported.Errorf("the list of files in %s has format %d, and this lanceflow reads format %d: upgrade it", table.URI(), p.Format, format)
	}
	return p, nil
}

// NamedBy returns the keys, in the table's folder, of the lists that a version points to.
func NamedBy(version *lanceio.Dataset) (keys []string, _ error) {
	for key, value := range version.Metadata() {
		var p pointer
		if !strings.HasPrefix(key, keyPrefix) {
			continue
		} else if json.Unmarshal([]byte(value), &p) != nil || p.Format != format {
			return nil, failure.Unsupported.Errorf("this lanceflow cannot read the list of files in version %d of %s: upgrade it", version.Version(), version.URI())
		}
		for _, name := range p.Chain {
			keys = append(keys, Folder+"/"+name)
		}
	}
	return keys, nil
}
