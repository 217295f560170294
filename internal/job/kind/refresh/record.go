package refresh

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/lanceflow/lanceflow/expr"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/job/definition"
	"github.com/lanceflow/lanceflow/lanceio"
	"github.com/lanceflow/lanceflow/pipeline"
)

const (
	recordPrefix = "lanceflow.refresh."
	// format is the version of a record, and of the entries of its state column.
	format    = 1
	markBytes = 8
	// maxSelections is how many stages that share columns, each with its own filter, keep their marks.
	maxSelections = 4
)

// record is the entry of the table's metadata for a state column. It only saves work: the column alone says what is current.
type record struct {
	Format  int      `json:"format"`
	Columns []string `json:"columns"`
	Inputs  []string `json:"inputs"`
	// HasUnknown is set if values of unknown origin may be left where no filter has reached.
	HasUnknown bool `json:"has_unknown,omitempty"`
	// Selections has the latest first.
	Selections []selection `json:"selections"`
}

// selection is what was last done for the rows that one filter selects.
type selection struct {
	Filter string `json:"filter"`
	Stage  string `json:"stage"`
	// Definition is a digest of the steps as they are written, and Fill the hash of a filled row.
	Definition string `json:"definition"`
	Fill       uint64 `json:"fill,string"`
	// Transaction is the UUID of the last commit that wrote the columns, which lies above the version After.
	Transaction string `json:"transaction"`
	After       uint64 `json:"after"`
	// Marks has one for each fragment whose selected rows are current.
	Marks []byte `json:"marks"`
}

// find returns the latest selection that matches, or nil. The record may be nil.
func (r *record) find(matches func(selection) bool) *selection {
	for i := 0; r != nil && i < len(r.Selections); i++ {
		if matches(r.Selections[i]) {
			return &r.Selections[i]
		}
	}
	return nil
}

// of returns the selection with a stage's filter, or nil.
func (r *record) of(stage pipeline.Stage) *selection {
	filter := filterDigest(stage)
	return r.find(func(s selection) bool { return s.Filter == filter })
}

// hasRun reports whether a stage's steps have committed.
func (r *record) hasRun(stage pipeline.Stage) bool {
	steps := definitionOf(stage)
	return r.find(func(s selection) bool { return s.Definition == steps }) != nil
}

func filterDigest(stage pipeline.Stage) string { return definition.Hash(stage.Read.Filter)[:16] }

// recordsOf returns the records, by state column. Metadata outlives an overwrite, so one without its column is left out.
func recordsOf(table *lanceio.Dataset) (map[string]*record, error) {
	records, schema := map[string]*record{}, table.Schema()
	for key, value := range table.Metadata() {
		r := &record{}
		column, isRecord := strings.CutPrefix(key, recordPrefix)
		if !isRecord || !schema.HasField(column) || json.Unmarshal([]byte(value), r) != nil {
			continue
		} else if r.Format != format {
			return nil, failure.Unsupported.Errorf("column %q of %s has format %d, and this lanceflow reads format %d: upgrade it", column, table.URI(), r.Format, format)
		}
		records[column] = r
	}
	return records, nil
}

// standing is how far a fragment's selected rows are current.
type standing uint8

const (
	unsettled standing = iota
	settled
	// settledWithFailures is unsettled for a run that tries failed rows again.
	settledWithFailures
)

// marker makes the marks of one version's fragments. A mark holds for as long as the files that were judged are the fragment's.
type marker struct {
	*plan
	version  *lanceio.Dataset
	settings string
	reads    []string
	known    map[string]bool
}

func (p *plan) newMarker(table *lanceio.Dataset, last *record) *marker {
	m := &marker{plan: p, version: table, known: map[string]bool{}, reads: append(append([]string{}, p.Inputs...), expr.Columns(p.filter)...)}
	m.settings = definition.Hash(p.Steps, p.Stage.Read.Filter, p.fillHash)
	if own := last.of(p.Stage); own != nil {
		for mark := range slices.Chunk(own.Marks, markBytes) {
			m.known[string(mark)] = true
		}
	}
	return m
}

// mark stands for a fragment as it is or, if written is set, as it will be with that file.
func (m *marker) mark(fragment lanceio.Fragment, written string, s standing) string {
	digest := sha256.New()
	fmt.Fprintln(digest, m.settings, s, m.version.Fingerprint(fragment.ID, m.reads))
	for _, column := range append(slices.Clip(m.outputs), m.State) {
		fmt.Fprint(digest, "\n", written)
		for _, file := range fragment.Files {
			if written == "" && slices.Contains(m.Existing, column) && slices.Contains(file.Columns, column) {
				fmt.Fprint(digest, path.Base(file.URI))
			}
		}
	}
	return string(digest.Sum(nil)[:markBytes])
}

// recall returns a fragment's standing by the record.
func (m *marker) recall(fragment lanceio.Fragment) standing {
	if m.known[m.mark(fragment, "", settled)] {
		return settled
	} else if m.known[m.mark(fragment, "", settledWithFailures)] {
		return settledWithFailures
	}
	return unsettled
}
