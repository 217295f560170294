package filelist

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"path"
	"reflect"
	"slices"

	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/internal/job/definition"
	"github.com/lanceflow/lanceflow/internal/job/spool"
	"github.com/lanceflow/lanceflow/lanceio"
)

// witnesses is how many of a table's fragments, and of a commit's new ones, a list names a file of.
const witnesses = 32

// Update is what a commit is to change in a list. It is stored with the plan.
type Update struct {
	Owner Owner `json:"owner"`
	// Replaces is the key of the present pointer, and Chain its files, unless the list starts anew.
	Replaces string   `json:"replaces,omitempty"`
	Chain    []string `json:"chain,omitempty"`
	// Read are the files that the stage reads, and Removed those whose rows it deletes.
	// Carried are gone, and keep their rows although the list starts anew. Ceded leave the list, and their rows to another stage.
	Read    []File   `json:"read,omitempty"`
	Removed []string `json:"removed,omitempty"`
	Carried []File   `json:"carried,omitempty"`
	Ceded   []string `json:"ceded,omitempty"`
	// Input and Output are as in [Notes].
	Input  []byte   `json:"input"`
	Output []string `json:"output"`
}

// IsEmpty reports whether there is nothing to commit.
func (u *Update) IsEmpty() bool { return len(u.Read)+len(u.Removed)+len(u.Ceded) == 0 }

// Replaced lists, in order, the files whose rows a sync deletes. A new file is among them, in case the table has rows of it.
func (u *Update) Replaced() []string {
	uris := slices.Clone(u.Removed)
	for _, file := range u.Read {
		uris = append(uris, file.URI)
	}
	slices.Sort(uris)
	return uris
}

// Work is what the stage's other units have found out.
type Work struct {
	// Table is the version that they read, or nil, and Written their data files, in order.
	Table   *lanceio.Dataset
	Written []lanceio.WrittenFile
	// Rows counts each source file's, and Ranges adds to those of [Notes].
	Rows   map[string]int64
	Ranges map[string]Range
}

// Write stores the next file of the chain in a table's folder, under a name that begins with the attempt's.
func (u *Update) Write(ctx context.Context, table, attempt string, work Work) (spool.File, error) {
	isWhole := len(u.Chain) >= maxChain
	needed := u.Chain
	if !isWhole {
		needed = needed[max(len(needed)-1, 0):] // for its notes
	}
	l, err := load(ctx, table, needed)
	if err != nil {
		return spool.File{}, err
	}
	entries := slices.Clone(u.Carried)
	for _, file := range u.Read {
		entries = append(entries, File{file.URI, file.Stamp, work.Rows[file.URI]})
	}
	for _, uri := range slices.Concat(u.Removed, u.Ceded) {
		entries = append(entries, File{URI: uri, Rows: removed})
	}
	if isWhole {
		for _, entry := range entries {
			l.set(entry)
		}
		entries = l.sorted()
	}
	data, err := encode(entries, u.notes(l.Ranges, work))
	if err != nil {
		return spool.File{}, err
	}
	store, err := openFolder(ctx, table)
	if err != nil {
		return spool.File{}, err
	}
	file := spool.File{Name: attempt + ".arrows.zst", Size: int64(len(data))}
	return file, storage.Put(ctx, store, file.Name, data)
}

func (u *Update) notes(before map[string]Range, work Work) Notes {
	notes := Notes{Input: u.Input, Output: u.Output, Ranges: map[string]Range{}}
	for _, file := range work.Written[:min(len(work.Written), witnesses)] {
		notes.Witnesses = append(notes.Witnesses, file.Name)
	}
	var fragments []lanceio.Fragment
	if work.Table != nil {
		fragments = work.Table.Fragments()
	}
	// Compaction leaves the largest alone. The first is there for its ID.
	slices.SortStableFunc(fragments[min(len(fragments), 1):], func(a, b lanceio.Fragment) int { return cmp.Compare(b.PhysicalRows, a.PhysicalRows) })
	for i, fragment := range fragments {
		for _, file := range fragment.Files {
			name := path.Base(file.URI)
			if known, ok := before[name]; ok {
				notes.Ranges[name] = known
			}
			if i < witnesses {
				notes.Witnesses = append(notes.Witnesses, name)
			}
		}
	}
	maps.Copy(notes.Ranges, work.Ranges)
	return notes
}

// Metadata returns the entries that point to a file from [Update.Write], for the commit with this UUID above a version.
func (u *Update) Metadata(written, transaction string, after uint64) map[string]string {
	next := pointer{Format: format, Owner: u.Owner, Chain: []string{written}, Transaction: transaction, After: after}
	if len(u.Chain) < maxChain {
		next.Chain = append(slices.Clip(u.Chain), written)
	}
	text, _ := json.Marshal(next) // text and numbers cannot fail
	return map[string]string{cmp.Or(u.Replaces, keyPrefix+definition.Hash(transaction)[:16]): string(text)}
}

// IsOvertaken reports whether someone has changed the list between two versions of the table.
func (u *Update) IsOvertaken(read, latest *lanceio.Dataset) bool {
	then, _ := u.Owner.find(read)
	now, err := u.Owner.find(latest)
	return err != nil || !reflect.DeepEqual(then, now)
}
