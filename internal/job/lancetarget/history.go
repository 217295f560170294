package lancetarget

import (
	"context"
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
