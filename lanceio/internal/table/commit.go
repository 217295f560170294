package table

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"regexp"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/lanceio/internal/manifest"
	"github.com/lanceflow/lanceflow/lanceio/internal/tablepb"
)

const (
	// maxRounds bounds the races that one commit may lose, and maxFaults the creates that may fail outright.
	maxRounds = 200
	maxFaults = 3
	// listingLife is how long a listing is trusted to show that the next version number has never been taken.
	listingLife = 5 * time.Second
)

var validUUID = regexp.MustCompile(`^[0-9A-Za-z][0-9A-Za-z_-]{0,127}$`)

// Commit is one logical change, which may take many attempts in many processes.
type Commit struct {
	Identity
	Properties map[string]string
	// Origin is the [Origin] of ReadVersion, if known.
	Origin string
	// Initial is what a dataset's first version builds on, and Naming how it is named. Nil requires a dataset.
	Initial *manifest.Manifest
	Naming  manifest.Naming

	// Check judges the commits since ReadVersion. They may have gaps, which are refused afterwards.
	Check func(latest *manifest.Manifest, since []*Change) error
	// Ready runs once, when the commit is known not to have landed, before the first attempt.
	Ready func(context.Context) error
	// Apply changes next, which starts as the successor of latest, and returns the transaction's operation.
	Apply func(ctx context.Context, latest, next *manifest.Manifest, since []*Change) (*tablepb.Transaction, error)
}

// Origin tells a version from one with the same number in a dataset that was deleted and made again.
func Origin(m *manifest.Manifest) string {
	return fmt.Sprintf("%d.%09d", m.Timestamp.GetSeconds(), m.Timestamp.GetNanos())
}

// Commit publishes c on top of the latest version, unless it has landed already, and returns its manifest.
func (t *Table) Commit(ctx context.Context, c *Commit) (*manifest.Manifest, error) {
	if !validUUID.MatchString(c.UUID) {
		return nil, failure.Invalid.Errorf("%q is not a valid transaction UUID", c.UUID)
	}
	if err := t.CheckWritable(); err != nil {
		return nil, err
	}
	run := &committer{Table: t, Commit: c, search: search{table: t, Identity: c.Identity}}
	m, err := run.run(ctx)
	if m != nil {
		// This is for a hint that a slow official writer has brought back. The commit stands even if that stays.
		_ = t.removeHint(ctx, run.listed)
	}
	if conflict, ok := errors.AsType[*Conflict](err); ok {
		conflict.URI = t.URI
	}
	if err != nil && run.inDoubt != 0 && !errors.Is(err, ErrOutcomeUnknown) {
		return nil, fmt.Errorf("%w (version %d of %s): %w", ErrOutcomeUnknown, run.inDoubt, t.URI, err)
	}
	return m, err
}

// CheckWritable refuses a table that has no way to commit safely.
func (t *Table) CheckWritable() error {
	if t.access.Bucket != nil && t.access.Publish == nil {
		return failure.Invalid.Errorf("writing to a caller's bucket needs a commit handler, since its create-if-absent may not be atomic")
	}
	return nil
}

type committer struct {
	*Table
	*Commit
	search search
	// listed is the last listing, which was asked for at listedAt.
	listed   *Listing
	listedAt time.Time
	// inDoubt is the version that our last create may have written, until a listing shows who has it.
	inDoubt       uint64
	ready         bool
	faults, mixed int
}

func (r *committer) run(ctx context.Context) (*manifest.Manifest, error) {
	for round := range maxRounds {
		started := time.Now()
		m, err := r.round(ctx)
		if m != nil || err != nil {
			return m, err
		}
		// Rivals need about as long as we do for a round, so waiting some multiple of that spreads us out.
		pause := min(time.Since(started)+time.Millisecond, time.Second) * time.Duration(min(round, 8))
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(rand.N(pause + 1)):
		}
	}
	return nil, fmt.Errorf("commit to %s: other writers came first %d times in a row", r.URI, maxRounds)
}

func (r *committer) list(ctx context.Context) (_ *Listing, err error) {
	r.listedAt = time.Now()
	r.listed, err = r.List(ctx)
	return r.listed, err
}

// isOvertaken lists again after a stall, in which others may have taken the next version and a clean-up freed it.
func (r *committer) isOvertaken(ctx context.Context, latest *manifest.Manifest) (bool, error) {
	if time.Since(r.listedAt) < listingLife {
		return false, nil
	}
	l, err := r.list(ctx)
	return err == nil && l.Latest() != latest.Version, err
}

// round makes one attempt. It returns neither a manifest nor an error when another is due.
func (r *committer) round(ctx context.Context) (*manifest.Manifest, error) {
	// Clean-up frees old version numbers, so every attempt needs a fresh listing.
	l, err := r.list(ctx)
	if err != nil {
		return nil, err
	}
	if l.Mixed {
		// A creator that lost a race is about to withdraw its manifest. It may be us.
		if r.mixed++; r.mixed < 10 {
			return nil, r.withdrawCreation(ctx, l)
		}
		return nil, failure.Conflict.Errorf("%s has manifests under both naming schemes: finish migrating their names", r.URI)
	}
	if landed, err := r.search.look(ctx, l); landed != nil || err != nil {
		return landed, ignoreStale(err)
	}
	if r.inDoubt != 0 && l.Latest() >= r.inDoubt {
		r.discardTransaction(ctx, r.inDoubt-1)
		r.inDoubt = 0
	}

	latest, err := r.base(ctx, l)
	if err != nil {
		return nil, ignoreStale(err)
	}
	if !r.ready && r.Ready != nil {
		r.ready = true
		return nil, r.Ready(ctx)
	}
	// The hint goes before our manifest comes, so that no crash leaves it stale.
	if err := r.removeHint(ctx, l); err != nil {
		return nil, err
	}
	naming := l.Naming
	if l.Latest() == 0 {
		naming = r.Naming
	}
	return r.attempt(ctx, latest, naming)
}

// base returns the version to build on, provided that nothing since ReadVersion rules the commit out.
func (r *committer) base(ctx context.Context, l *Listing) (*manifest.Manifest, error) {
	if l.Latest() == 0 {
		if r.Initial == nil {
			return nil, r.absent()
		}
		return r.Initial, nil
	}
	latest, err := r.search.latestManifest(ctx, l)
	if err != nil {
		return nil, err
	}
	if err := r.checkOrigin(ctx, l, latest); err != nil {
		return nil, err
	}
	if err := r.Check(latest, r.search.since); err != nil {
		return nil, err
	}
	if version := firstMissing(r.search.since, r.ReadVersion); version != 0 {
		return nil, (&Change{Version: version, Operation: Unknown}).Retryable("clean-up has removed it, so it cannot be shown to be compatible")
	}
	if err := latest.CheckWritable(); err != nil {
		return nil, fmt.Errorf("%s: %w", r.URI, err)
	}
	if len(r.Files) > 0 {
		if err := r.CheckLog(ctx, latest); err != nil {
			return nil, err
		}
	}
	return latest, nil
}

func (r *committer) checkOrigin(ctx context.Context, l *Listing, latest *manifest.Manifest) error {
	same := l.Latest() >= r.ReadVersion
	if same && r.Origin != "" && !r.ready && l.Has(r.ReadVersion) {
		read := latest
		if latest.Version != r.ReadVersion {
			var err error
			if read, err = r.search.read(ctx, l, r.ReadVersion); err != nil {
				return err
			}
		}
		same = Origin(read) == r.Origin
	}
	if !same {
		return (&Change{Version: l.Latest(), Operation: Overwrite}).Final("the dataset was deleted and made again after this write was planned")
	}
	return nil
}

func (r *committer) attempt(ctx context.Context, latest *manifest.Manifest, naming manifest.Naming) (*manifest.Manifest, error) {
	next := latest.Next()
	txn, err := r.Apply(ctx, latest, next, r.search.since)
	if err != nil {
		return nil, err
	}
	// Naming the transaction after the version that it builds on makes its file a record of this very attempt.
	txn.ReadVersion, txn.Uuid = latest.Version, r.UUID
	proto.Merge(txn, &tablepb.Transaction{Properties: r.Properties})
	next.TransactionFile = manifest.TransactionName(latest.Version, r.UUID)
	if next.Transaction, err = proto.Marshal(txn); err != nil {
		return nil, failure.Invalid.Errorf("encode the transaction: %w", err)
	}
	data, err := next.Encode()
	if err != nil {
		return nil, err
	}
	if overtaken, err := r.isOvertaken(ctx, latest); overtaken || err != nil {
		return nil, err
	}
	// Older official writers that started before us need the file, and cannot use the manifest's copy.
	if err := storage.Put(ctx, r.Store, r.transactionKey(latest.Version), next.Transaction); err != nil {
		return nil, err
	}

	r.inDoubt = next.Version
	if overtaken, err := r.isOvertaken(ctx, latest); overtaken || err != nil {
		return nil, err
	}
	if err = r.publish(ctx, next.Version, naming.Key(next.Version), data); err == nil {
		return r.confirm(ctx, next, naming)
	}
	// Even "already exists" may be the reply to our own write, sent twice. The next round finds out.
	if _, permanent := failure.KindOf(err); !errors.Is(err, fs.ErrExist) {
		if r.faults++; permanent || r.faults >= maxFaults {
			return r.lastLook(ctx, err)
		}
	}
	return nil, nil
}

func (t *Table) publish(ctx context.Context, version uint64, key string, data []byte) error {
	if t.access.Publish != nil {
		return t.access.Publish(ctx, t.Store, version, key, data)
	}
	return t.Store.PutIfAbsent(ctx, key, data)
}

// lastLook gives up with cause, unless the create that reported it succeeded after all.
func (r *committer) lastLook(ctx context.Context, cause error) (*manifest.Manifest, error) {
	if l, err := r.list(ctx); err == nil && !l.Mixed {
		if landed, _ := r.search.look(ctx, l); landed != nil {
			return landed, nil
		}
	}
	return nil, cause
}

// confirm catches the two ways in which a successful create is no commit: a rival created the dataset under
// the other naming scheme, or clean-up had freed our version number.
func (r *committer) confirm(ctx context.Context, ours *manifest.Manifest, naming manifest.Naming) (*manifest.Manifest, error) {
	l, err := r.list(ctx)
	if err != nil {
		return nil, err
	}
	if l.Mixed && ours.Version == 1 {
		return nil, r.withdraw(ctx, naming.Key(1), 1)
	}
	if !l.Has(ours.Version) {
		// A later commit's clean-up was quick. The next round looks for our files.
		return nil, nil
	}
	if err := r.search.checkLineage(ctx, l, ours); err != nil {
		return nil, ignoreStale(err)
	}
	return ours, nil
}

// withdrawCreation removes a first version that we wrote, unconfirmed, beside a rival's under the other scheme.
func (r *committer) withdrawCreation(ctx context.Context, l *Listing) error {
	if r.inDoubt != 1 || !l.Has(1) {
		return nil
	}
	key := r.Naming.Key(1)
	m, err := r.read(ctx, storage.Info{Key: key}, 1)
	if errors.Is(err, fs.ErrNotExist) || err == nil && m.TransactionFile != manifest.TransactionName(0, r.UUID) {
		return nil
	} else if err != nil {
		return err
	}
	return r.withdraw(ctx, key, 1)
}

func (r *committer) withdraw(ctx context.Context, key string, version uint64) error {
	if err := r.Store.Delete(ctx, key); err != nil {
		return err
	}
	r.discardTransaction(ctx, version-1)
	r.inDoubt = 0
	return nil
}

// discardTransaction removes the file of an attempt that is known to have failed. A leftover one does no harm.
func (r *committer) discardTransaction(ctx context.Context, readVersion uint64) {
	_ = r.Store.Delete(ctx, r.transactionKey(readVersion))
}
