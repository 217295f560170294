package table

import (
	"context"
	"errors"
	"io/fs"
	"path"
	"slices"
	"time"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/lanceio/internal/manifest"
	"github.com/lanceflow/lanceflow/lanceio/internal/tablepb"
)

// clockSlack allows for the coarse and differing clocks of writers and stores.
const clockSlack = 2 * time.Second

// errStale means that the dataset changed under a listing, which must be made again.
var errStale = errors.New("the dataset's versions keep changing")

func ignoreStale(err error) error {
	if errors.Is(err, errStale) {
		return nil
	}
	return err
}

// Identity is what a commit can be recognised by.
type Identity struct {
	UUID string
	// ReadVersion is a version from before the commit's first attempt.
	ReadVersion uint64
	// Files are the names of the data files that it adds.
	Files []string
	// AddsRows is set if its files are known to be new fragments, and Columns if they are known to hold only these
	// new columns. Either leaves a trace that outlasts the files. New values in an existing column leave none.
	AddsRows bool
	Columns  []string
}

func (id Identity) transactionKey(readVersion uint64) string {
	return manifest.TransactionsDir + "/" + manifest.TransactionName(readVersion, id.UUID)
}

// Find returns the version that a commit made, or nil if it is certain that it has made none.
func (t *Table) Find(ctx context.Context, id Identity) (*manifest.Manifest, error) {
	s := search{table: t, Identity: id}
	for attempt := 0; ; attempt++ {
		l, err := t.List(ctx)
		if err != nil {
			return nil, err
		}
		if m, err := s.look(ctx, l); !errors.Is(err, errStale) || attempt == 10 {
			return m, err
		}
	}
}

// search follows a dataset's history from ReadVersion, watching for one commit.
type search struct {
	table *Table
	Identity
	// since holds the other writers' commits seen so far, and latest the manifest of the last one read.
	since  []*Change
	latest *manifest.Manifest
}

// look returns the commit's manifest if it has landed, and otherwise extends since to the latest version.
func (s *search) look(ctx context.Context, l *Listing) (*manifest.Manifest, error) {
	seen := s.ReadVersion
	if len(s.since) > 0 {
		seen = s.since[len(s.since)-1].Version
	}
	changes, latest, err := s.table.history(ctx, l, seen)
	if err != nil {
		return nil, err
	}
	if latest != nil {
		s.latest = latest
	} else if l.Latest() > seen {
		return nil, errStale
	}
	if i := slices.IndexFunc(changes, func(c *Change) bool { return c.UUID == s.UUID }); i >= 0 {
		ours, err := s.read(ctx, l, changes[i].Version)
		if err == nil {
			err = s.checkLineage(ctx, l, ours)
		}
		if err != nil {
			return nil, err
		}
		return ours, nil
	}
	if firstMissing(changes, seen) != 0 {
		if landed, err := s.lookInGaps(ctx, l, seen, changes); landed != nil || err != nil {
			return landed, err
		}
	}
	s.since = append(s.since, changes...)
	return nil, nil
}

func (s *search) latestManifest(ctx context.Context, l *Listing) (_ *manifest.Manifest, err error) {
	s.latest, err = s.read(ctx, l, l.Latest())
	return s.latest, err
}

func (s *search) read(ctx context.Context, l *Listing, version uint64) (*manifest.Manifest, error) {
	if s.latest != nil && s.latest.Version == version {
		return s.latest, nil
	}
	m, err := s.table.readListed(ctx, l, version)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errStale
	}
	return m, err
}

// checkLineage makes sure that later versions descend from ours. A writer that stalls between its listing and its
// create can take a number that clean-up has freed meanwhile. Such a manifest is removed, with errStale.
func (s *search) checkLineage(ctx context.Context, l *Listing, ours *manifest.Manifest) error {
	later := l.After(ours.Version)
	if len(later) == 0 || !s.namedIn(ours) {
		return nil
	}
	next, err := s.read(ctx, l, later[0])
	if err != nil || s.namedIn(next) {
		return err
	}
	change, err := s.table.describe(ctx, next)
	if err != nil {
		return err
	}
	keepsFiles := slices.Contains([]Operation{Append, CreateIndex, ReserveFragments, UpdateConfig, UpdateBases}, change.Operation)
	if next.Version != ours.Version+1 || !keepsFiles {
		// A later commit may have dropped our files. Clean-up goes from old to new, so it has not freed our
		// number while our predecessor stands, and it spares a version of ours only for a reference.
		pinned, err := s.table.pinnedVersions(ctx)
		if err != nil || pinned[ours.Version] || ours.Version > 1 && l.Has(ours.Version-1) && !pinned[ours.Version-1] {
			return err
		}
		// Otherwise only time tells: a successor of ours was made after our file was.
		if next.Version == ours.Version+1 && !next.Timestamp.AsTime().Before(l.files[ours.Version].ModTime.Add(-clockSlack)) {
			return nil
		}
		return s.unknown()
	}
	if err := s.table.Store.Delete(ctx, l.files[ours.Version].Key); err != nil {
		return err
	}
	if err := s.table.Store.Delete(ctx, s.transactionKey(ours.Version-1)); err != nil {
		return err
	}
	return errStale
}

func (s *search) namedIn(m *manifest.Manifest) bool {
	names := make(map[string]bool, len(s.Files))
	for _, name := range s.Files {
		names[name] = true
	}
	return slices.ContainsFunc(m.Fragments, func(f *tablepb.Fragment) bool {
		return slices.ContainsFunc(f.Files, func(file *tablepb.DataFile) bool { return names[file.Path] })
	})
}

// lookInGaps decides whether the commit was one of the versions that clean-up removed.
// If so, it returns the oldest remaining version that has the commit's files.
func (s *search) lookInGaps(ctx context.Context, l *Listing, previous uint64, changes []*Change) (*manifest.Manifest, error) {
	ruledOut := true
	for _, c := range changes {
		if c.Version != previous+1 {
			after, err := s.read(ctx, l, c.Version)
			if err != nil || s.namedIn(after) {
				return after, err
			}
			absent, err := s.absentFromGap(ctx, l, previous, after)
			if err != nil {
				return nil, err
			}
			ruledOut = ruledOut && absent
		}
		previous = c.Version
	}
	// A commit without files cannot add anything twice, so a doubt need not stop it.
	if ruledOut || len(s.Files) == 0 {
		return nil, nil
	}
	if untried, err := s.untried(ctx, l); untried || err != nil {
		return nil, err
	}
	return nil, s.unknown()
}

// absentFromGap reports whether the version that ends a gap, and lacks our files, proves that we are not in the gap.
func (s *search) absentFromGap(ctx context.Context, l *Listing, before uint64, after *manifest.Manifest) (bool, error) {
	if len(s.Columns) > 0 {
		return !slices.ContainsFunc(s.Columns, func(name string) bool { return after.Schema.Column(name) != nil }), nil
	}
	if addsRows, err := s.addsRows(ctx); !addsRows || err != nil {
		return false, err
	}
	// Our fragments would have taken ids in the gap. If every such id is still there, they are all someone else's.
	var firstID uint64
	if older := l.Versions[:len(l.Versions)-len(l.After(before))]; len(older) > 0 {
		m, err := s.read(ctx, l, older[len(older)-1])
		if err != nil {
			return false, err
		}
		firstID = m.NextFragmentID()
	}
	present := firstID
	for _, f := range after.Fragments {
		if f.Id >= firstID {
			present++
		}
	}
	return present == after.NextFragmentID(), nil
}

// addsRows reports whether the commit is known to make fragments, if need be from the transaction of an attempt.
func (s *search) addsRows(ctx context.Context) (bool, error) {
	if s.AddsRows {
		return true, nil
	}
	attempts, err := s.attempts(ctx)
	if len(attempts) == 0 || err != nil {
		return false, err
	}
	data, err := storage.ReadAll(ctx, s.table.Store, s.transactionKey(attempts[0]))
	if errors.Is(err, fs.ErrNotExist) {
		return false, errStale
	}
	var attempt Change
	return attempt.fill(data) && (attempt.Operation == Append || attempt.Operation == Overwrite), err
}

// attempts returns the versions on which the commit has been tried, as far as their transaction files remain.
func (s *search) attempts(ctx context.Context) (readVersions []uint64, err error) {
	infos, err := s.table.Store.List(ctx, manifest.TransactionsDir)
	for _, info := range infos {
		if read, uuid, ok := manifest.ParseTransactionName(path.Base(info.Key)); ok && uuid == s.UUID {
			readVersions = append(readVersions, read)
		}
	}
	return readVersions, err
}

// untried reports whether no attempt can have made a removed version. Each attempt first writes a transaction file,
// and clean-up removes that only together with the data files that no remaining version names.
func (s *search) untried(ctx context.Context, l *Listing) (bool, error) {
	attempts, err := s.attempts(ctx)
	if err != nil || slices.ContainsFunc(attempts, func(read uint64) bool { return read < l.Latest() && !l.Has(read+1) }) {
		return false, err
	}
	err = Each(ctx, s.Files, func(ctx context.Context, name string) error {
		_, err := s.table.data.Stat(ctx, name)
		return err
	})
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

func (s *search) unknown() error {
	return failure.Conflict.Errorf("%w: clean-up has removed versions of %s after %d, and the rest do not show whether transaction %s was among them",
		ErrOutcomeUnknown, s.table.URI, s.ReadVersion, s.UUID)
}
