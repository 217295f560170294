package sink

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/lanceflow/lanceflow/lanceio"
	"github.com/lanceflow/lanceflow/pipeline"
)

// History is what remains of a dataset's commits after some version.
type History struct {
	latest  *lanceio.Dataset
	after   uint64
	commits []lanceio.Version
}

// HistorySince reads the manifest of each later version.
func HistorySince(ctx context.Context, uri string, version uint64) (History, error) {
	latest, err := lanceio.Open(ctx, uri)
	if err != nil {
		return History{}, err
	}
	return historyOf(ctx, latest, version)
}

func historyOf(ctx context.Context, latest *lanceio.Dataset, version uint64) (History, error) {
	h := History{latest: latest, after: version}
	if latest.Version() <= version {
		return h, nil
	}
	all, err := latest.VersionsAfter(ctx, version)
	h.commits = slices.DeleteFunc(all, func(v lanceio.Version) bool { return v.Version > latest.Version() })
	return h, err
}

// HasGaps reports whether clean-up has removed any of the commits.
func (h History) HasGaps() bool { return h.after+uint64(len(h.commits)) < h.latest.Version() }

// IsOpaque reports whether there is a commit that no write can be rebased over, because its effects are unknown.
func (h History) IsOpaque() bool { return h.has("Unknown", "UpdateMemWalState") }

// ReplacesRows reports whether there is an overwrite or a restore.
func (h History) ReplacesRows() bool { return h.has("Overwrite", "Restore") }

// ChangesData reports whether a commit other than those with these UUIDs may have changed rows or columns.
func (h History) ChangesData(own []string) bool {
	return h.HasGaps() || slices.ContainsFunc(h.commits, func(v lanceio.Version) bool { return v.ChangesData() && !slices.Contains(own, v.UUID) })
}

func (h History) has(operations ...string) bool {
	return slices.ContainsFunc(h.commits, func(v lanceio.Version) bool { return slices.Contains(operations, v.Operation) })
}

func replacesRows(operation string) bool { return operation == "Overwrite" || operation == "Restore" }

// Refuse returns a [Refusal] for a commit that add-columns must not follow. Added are the columns that were new at the start.
func (h History) Refuse(ctx context.Context, write pipeline.Write, added []string) error {
	refuse := func(v lanceio.Version, reason string) error {
		return refusalOf(&lanceio.ConflictError{URI: write.URI, Version: v.Version, Operation: v.Operation, Reason: reason})
	}
	for _, v := range h.commits {
		if replacesRows(v.Operation) {
			return refuse(v, "it replaced the rows that the stage was computing columns for")
		}
	}
	clash := slices.IndexFunc(write.Columns, func(name string) bool { return slices.Contains(added, name) && h.latest.Schema().HasField(name) })
	if clash < 0 || keepsValues(write) {
		return nil
	}
	for _, v := range h.commits {
		if v.Operation != "Merge" && v.Operation != "Project" {
			continue
		}
		then, err := lanceio.Open(ctx, write.URI, lanceio.AtVersion(v.Version))
		if err != nil && !errors.Is(err, lanceio.ErrNotFound) {
			return err
		}
		if err == nil && then.Schema().HasField(write.Columns[clash]) {
			return refuse(v, fmt.Sprintf("it made a column named %q, which this stage also adds", write.Columns[clash]))
		}
	}
	return nil
}

// rowsAppended counts the live rows that joined a dataset between two versions, of which 0 is the latest.
// When clean-up has removed the earlier one, it can only count those of the appends that remain.
func rowsAppended(ctx context.Context, uri string, earlier, later uint64) (int64, error) {
	now, err := lanceio.Open(ctx, uri, lanceio.AtVersion(later))
	if errors.Is(err, lanceio.ErrNotFound) || err == nil && now.Version() <= earlier {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	before, rows := map[uint64]bool{}, now.NumRows()
	then, err := lanceio.Open(ctx, uri, lanceio.AtVersion(earlier))
	if err == nil {
		rows = then.NumRows()
		for _, fragment := range then.Fragments() {
			before[fragment.ID] = true
		}
	} else if !errors.Is(err, lanceio.ErrNotFound) {
		return 0, err
	}
	var inNewFragments int64
	for _, fragment := range now.Fragments() {
		if !before[fragment.ID] {
			inNewFragments += fragment.PhysicalRows - fragment.DeletedRows
		}
	}
	if inNewFragments == 0 || then != nil && now.NumRows()-inNewFragments == rows {
		return inNewFragments, nil
	}
	// Rows have left the old fragments, and may have moved to the new ones.
	history, err := historyOf(ctx, now, earlier)
	var appended int64
	for _, v := range history.commits {
		appended, rows = appended+max(v.Rows-rows, 0), v.Rows
	}
	return min(appended, inNewFragments), err
}

// latestLook is what a stage last saw of the dataset's latest version.
type latestLook struct {
	mu      sync.Mutex
	at      time.Time
	dataset *lanceio.Dataset
	files   map[string]bool
	history *History
}

// Superseded reports whether a compaction, an overwrite or a restore has taken away any of these fragments, so that
// columns computed for them cannot be committed. The answer may be as old as maxAge.
func (s *Sink) Superseded(ctx context.Context, fragments []uint64, maxAge time.Duration) (bool, error) {
	if _, err := s.base(ctx); err != nil {
		return false, err
	}
	look := &s.columns.latest
	look.mu.Lock()
	defer look.mu.Unlock()
	if time.Since(look.at) >= maxAge {
		if err := look.refresh(ctx, s.write.URI); err != nil {
			return false, err
		}
	}
	isGone := func(id uint64) bool {
		return !slices.ContainsFunc(s.columns.fragments[id].Files, func(file lanceio.DataFile) bool { return look.files[file.URI] })
	}
	if !slices.ContainsFunc(fragments, isGone) {
		return false, nil
	}
	// Deleting all of its rows also removes a fragment, and is no conflict.
	if look.history == nil {
		history, err := historyOf(ctx, look.dataset, s.ReadVersion())
		if err != nil {
			return false, err
		}
		look.history = &history
	}
	return look.history.has("Rewrite", "Overwrite", "Restore"), nil
}

func (l *latestLook) refresh(ctx context.Context, uri string) error {
	latest, err := lanceio.Open(ctx, uri)
	if err != nil {
		return err
	}
	if l.at = time.Now(); l.dataset != nil && l.dataset.Version() == latest.Version() {
		return nil
	}
	l.dataset, l.files, l.history = latest, map[string]bool{}, nil
	for _, fragment := range latest.Fragments() {
		for _, file := range fragment.Files {
			l.files[file.URI] = true
		}
	}
	return nil
}
