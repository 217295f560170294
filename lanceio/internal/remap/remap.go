// Package remap keeps official indexes covering the rows that a compaction moves.
//
// With stable row ids, a segment of an index only has to list the new fragments, which the compaction's own commit does.
// Otherwise that commit notes itself in the table's metadata, and a later one publishes copies of the segments with
// translated addresses. In between, Lance scans the new fragments. A segment goes on listing the old ones, which masks
// its entries for the rows that were purged.
package remap

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"

	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/lanceio/internal/manifest"
	"github.com/lanceflow/lanceflow/lanceio/internal/table"
	"github.com/lanceflow/lanceflow/lanceio/internal/tablepb"
)

const (
	pendingKey = "lanceflow.remap"
	format     = 1
	// maxAttempts bounds how often others' commits may void a translation. The next call tries again.
	maxAttempts = 3
)

type group = tablepb.Rewrite_Group

// Pending is the compactions that indexes have yet to catch up with.
type Pending struct {
	Format   int      `json:"format"`
	Versions []uint64 `json:"versions"`
	// Fragments are their new ones, which look uncovered, and must not be joined with any that are.
	Fragments []uint64 `json:"fragments"`
}

// PendingIn returns what a version's metadata notes.
func PendingIn(m *manifest.Manifest) (p Pending, _ error) {
	if text := m.TableMetadata[pendingKey]; text != "" && (json.Unmarshal([]byte(text), &p) != nil || p.Format != format) {
		return p, failure.Unsupported.Errorf("this lanceflow cannot read the table's metadata %s: upgrade it", pendingKey)
	}
	return p, nil
}

func (p Pending) storeIn(m *manifest.Manifest) {
	metadata := map[string]string{}
	maps.Copy(metadata, m.TableMetadata)
	if delete(metadata, pendingKey); len(p.Versions) > 0 {
		p.Format = format
		text, _ := json.Marshal(p) // numbers cannot fail
		metadata[pendingKey] = string(text)
	}
	m.TableMetadata = metadata
}

func covers(segment *tablepb.Index, fragments []*tablepb.Fragment) (all, some bool) {
	covered := manifest.Coverage(segment)
	has := func(f *tablepb.Fragment) bool { return covered != nil && covered.Contains(uint32(f.Id)) }
	return !slices.ContainsFunc(fragments, func(f *tablepb.Fragment) bool { return !has(f) }), slices.ContainsFunc(fragments, has)
}

func extend(segment *tablepb.Index, groups []*group) {
	covered := manifest.Coverage(segment)
	for _, g := range groups {
		for _, f := range g.NewFragments {
			covered.Add(uint32(f.Id))
		}
	}
	segment.Fragments = manifest.StoredSet(covered)
}

// Begin is the part of the compaction that makes next. It warns of each index that it must leave alone.
func Begin(next *manifest.Manifest, groups []*group) (warnings []string, _ error) {
	section, err := next.ParseIndexes()
	if err != nil {
		return nil, err
	}
	isDue, isExtended := false, false
	for _, segment := range section.Indexes {
		moved := slices.DeleteFunc(slices.Clone(groups), func(g *group) bool { all, _ := covers(segment, g.OldFragments); return !all })
		switch warning := leftAlone(segment.Name, "lanceflow does not know its layout"); {
		case len(moved) == 0:
		case kindOf(segment) == nil || manifest.IsLagging(section):
			if !slices.Contains(warnings, warning) {
				warnings = append(warnings, warning)
			}
		case next.HasStableRowIDs():
			extend(segment, moved)
			isExtended = true
		default:
			isDue = true
		}
	}
	if isExtended {
		return warnings, next.SetIndexes(section)
	} else if !isDue {
		return warnings, nil
	}
	pending, err := PendingIn(next)
	pending.Versions = append(pending.Versions, next.Version)
	for _, g := range groups {
		for _, f := range g.NewFragments {
			pending.Fragments = append(pending.Fragments, f.Id)
		}
	}
	pending.storeIn(next)
	return warnings, err
}

func leftAlone(index string, why any) string {
	return fmt.Sprintf("index %q does not cover the compacted rows, so Lance scans them until it is optimized: %v", index, why)
}

// Result is what [CatchUp] did. Its Manifest is the latest one that it saw or made.
type Result struct {
	Manifest  *manifest.Manifest
	Committed bool
	Segments  int
	Warnings  []string
}

// CatchUp publishes the translated segments of each pending compaction.
func CatchUp(ctx context.Context, t *table.Table, properties map[string]string) (result Result, err error) {
	for conflicts := 0; ; {
		if result.Manifest, err = t.Load(ctx, 0); err != nil {
			return result, err
		}
		pending, err := PendingIn(result.Manifest)
		if err != nil || len(pending.Versions) == 0 {
			return result, err
		}
		c := &catchUp{table: t, read: result.Manifest, version: pending.Versions[0]}
		if err = c.translate(ctx); err == nil {
			err = c.commit(ctx, properties)
		}
		if _, isConflict := errors.AsType[*table.Conflict](err); isConflict {
			if conflicts++; conflicts == maxAttempts {
				result.Warnings = append(result.Warnings, fmt.Sprintf("indexes have yet to catch up with the compaction, which the next one sees to: %v", err))
				return result, nil
			}
			continue
		} else if err != nil {
			return result, err
		}
		result.Committed, result.Segments, result.Warnings = true, result.Segments+len(c.copies), append(result.Warnings, c.warnings...)
	}
}

// catchUp is one attempt, for the compaction that made a version.
type catchUp struct {
	table           *table.Table
	read, compacted *manifest.Manifest
	version         uint64
	copies          []segmentCopy
	warnings        []string
}

type segmentCopy struct {
	old, translated *tablepb.Index
	groups          []*group
}

func (c *catchUp) translate(ctx context.Context) (err error) {
	var txn tablepb.Transaction
	var moves addresses
	if c.compacted, err = c.table.Load(ctx, c.version); err == nil {
		err = proto.Unmarshal(c.compacted.Transaction, &txn)
	}
	if err == nil {
		moves, err = addressesOf(ctx, c.table, c.compacted, txn.GetRewrite().GetGroups())
	}
	if errors.Is(err, table.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		c.warnings = append(c.warnings, fmt.Sprintf("a clean-up has removed what indexes needed to catch up with version %d, so Lance scans its rows until they are optimized", c.version))
		return nil
	}
	section, sectionErr := c.read.ParseIndexes()
	if err = errors.Join(err, sectionErr); err != nil {
		return err
	}
	for _, segment := range section.Indexes {
		groups := slices.DeleteFunc(slices.Clone(txn.GetRewrite().GetGroups()), func(g *group) bool { return !c.mayFollow(c.read, section, segment, g) })
		if len(groups) == 0 {
			continue
		}
		translated, err := copySegment(ctx, c.table, segment, moves.of(groups))
		if _, isPermanent := failure.KindOf(err); isPermanent && !storage.Denied.Is(err) {
			c.warnings = append(c.warnings, leftAlone(segment.Name, err))
			continue
		} else if err != nil {
			return err
		}
		extend(translated, groups)
		c.copies = append(c.copies, segmentCopy{segment, translated, groups})
	}
	return nil
}

// mayFollow reports whether, in a version, a segment has a group's rows as they are, and no other has them.
func (c *catchUp) mayFollow(m *manifest.Manifest, section *tablepb.IndexSection, segment *tablepb.Index, g *group) bool {
	if all, _ := covers(segment, g.OldFragments); !all || kindOf(segment) == nil || manifest.IsLagging(section) {
		return false
	}
	isRival := func(other *tablepb.Index) bool {
		_, some := covers(other, g.NewFragments)
		return some && other.Name == segment.Name
	}
	hasChanged := func(then *tablepb.Fragment) bool {
		now := m.Fragment(then.Id)
		for field := range m.Schema.All() {
			if now != nil && slices.Contains(segment.Fields, field.ID) && m.Provenance(now, field) != c.compacted.Provenance(then, field) {
				return true
			}
		}
		return false
	}
	return !slices.ContainsFunc(section.Indexes, isRival) && !slices.ContainsFunc(g.NewFragments, hasChanged)
}

func (c *catchUp) commit(ctx context.Context, properties map[string]string) error {
	_, err := c.table.Commit(ctx, &table.Commit{
		Identity: table.Identity{UUID: uuid.NewString(), ReadVersion: c.read.Version}, Origin: table.Origin(c.read), Properties: properties,
		Check: func(_ *manifest.Manifest, since []*table.Change) error {
			for _, change := range since {
				if conflict := change.Replaced(); conflict != nil {
					return conflict
				}
			}
			return nil
		},
		Apply: func(_ context.Context, latest, next *manifest.Manifest, _ []*table.Change) (*tablepb.Transaction, error) {
			return c.apply(latest, next)
		},
	})
	return err
}

func (c *catchUp) apply(latest, next *manifest.Manifest) (*tablepb.Transaction, error) {
	section, err := latest.ParseIndexes()
	pending, pendingErr := PendingIn(latest)
	if err = errors.Join(err, pendingErr); err != nil {
		return nil, err
	}
	overtaken := (&table.Change{Version: latest.Version, Operation: table.Unknown}).Retryable("an index, or a column that it is on, has changed")
	if !slices.Contains(pending.Versions, c.version) {
		return nil, overtaken
	}
	txn := &tablepb.CreateIndex{}
	for _, made := range c.copies {
		i := slices.IndexFunc(section.Indexes, func(segment *tablepb.Index) bool { return proto.Equal(segment, made.old) })
		if i < 0 || slices.ContainsFunc(made.groups, func(g *group) bool { return !c.mayFollow(latest, section, made.old, g) }) {
			return nil, overtaken
		}
		section.Indexes[i], txn.Added, txn.Removed = made.translated, append(txn.Added, made.translated), append(txn.Removed, made.old)
	}
	pending.Versions = slices.DeleteFunc(pending.Versions, func(version uint64) bool { return version == c.version })
	pending.storeIn(next)
	return &tablepb.Transaction{Operation: &tablepb.Transaction_CreateIndex{CreateIndex: txn}}, next.SetIndexes(section)
}
