package lancetarget

import (
	"context"
	"errors"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/lanceio"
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
	return HistoryOf(ctx, latest, version)
}

// HistoryOf is [HistorySince] for a latest version that is at hand.
func HistoryOf(ctx context.Context, latest *lanceio.Dataset, version uint64) (History, error) {
	h := History{latest: latest, after: version}
	if latest.Version() <= version {
		return h, nil
	}
	all, err := latest.VersionsAfter(ctx, version)
	h.commits = slices.DeleteFunc(all, func(v lanceio.Version) bool { return v.Version > latest.Version() })
	return h, err
}

// Commits returns them, oldest first.
func (h History) Commits() []lanceio.Version { return h.commits }

// Schema returns the columns of the latest version.
func (h History) Schema() *arrow.Schema { return h.latest.Schema() }

// HasGaps reports whether clean-up has removed any of the commits.
func (h History) HasGaps() bool { return h.after+uint64(len(h.commits)) < h.latest.Version() }

// IsOpaque reports whether there is a commit that no write can be rebased over, because its effects are unknown.
func (h History) IsOpaque() bool { return h.Has("Unknown", "UpdateMemWalState") }

// ChangesData reports whether a commit other than those with these UUIDs may have changed rows or columns.
func (h History) ChangesData(own []string) bool {
	return h.HasGaps() || slices.ContainsFunc(h.commits, func(v lanceio.Version) bool { return v.ChangesData() && !slices.Contains(own, v.UUID) })
}

// Has reports whether there is a commit of one of these kinds.
func (h History) Has(operations ...string) bool {
	return slices.ContainsFunc(h.commits, func(v lanceio.Version) bool { return slices.Contains(operations, v.Operation) })
}

// RowsAppended counts the live rows that joined a dataset between two versions, of which 0 is the latest.
// When clean-up has removed the earlier one, it can only count those of the appends that remain.
func RowsAppended(ctx context.Context, uri string, earlier, later uint64) (int64, error) {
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
	history, err := HistoryOf(ctx, now, earlier)
	var appended int64
	for _, v := range history.Commits() {
		appended, rows = appended+max(v.Rows-rows, 0), v.Rows
	}
	return min(appended, inNewFragments), err
}
