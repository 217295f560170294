package ledger

import (
	"cmp"
	"context"
	"slices"

	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/internal/job/protocol"
)

// A job begins in one target, its origin, and every other target that it writes gets a mirror: an instance with
// the same nonce, under that target's own next number. The job can then go on from any of them.

// Origin returns the target in which the job began.
func (i *Instance) Origin() string { return cmp.Or(i.record.Origin, i.Home) }

// Moved reports whether the records were written in another folder than they now lie in.
func (i *Instance) Moved() bool {
	return i.record.Place != "" && !storage.SamePlace(i.record.Place, i.Home)
}

// IsStray reports whether this is a mirror that was moved or copied. The job goes on without it.
func (i *Instance) IsStray() bool { return i.record.Origin != "" && i.Moved() }

// mirrorRequest stands in requests/ for the job itself, and so finds its mirror without a search.
func mirrorRequest(nonce string) string { return "mirror of " + nonce }

// In returns the job as a target knows it, or nil. A copy of its origin is another job.
func (i *Instance) In(ctx context.Context, target string) (*Instance, error) {
	if target == i.Home {
		return i, nil
	} else if i.IsStray() {
		return nil, nil
	}
	job, err := OpenJob(ctx, target, i.Name)
	if err != nil {
		return nil, err
	}
	found, err := job.Latest(ctx)
	if err == nil && found != nil && found.Nonce != i.Nonce {
		var bound *int
		if bound, err = job.Bound(ctx, mirrorRequest(i.Nonce)); err == nil {
			found, err = job.instanceWith(ctx, *cmp.Or(bound, &i.record.OriginInstance), i.Nonce)
		}
	}
	if err != nil || found == nil || found.IsStray() || !storage.SamePlace(found.Origin(), i.Origin()) {
		return nil, err
	}
	return found, nil
}

// FindMirror is [Instance.In] for a job whose home is gone.
func FindMirror(ctx context.Context, target string, ref protocol.JobRef) (*Instance, error) {
	job, err := OpenJob(ctx, target, ref.Name)
	if err != nil {
		return nil, err
	}
	bound, err := job.Bound(ctx, mirrorRequest(ref.Nonce))
	if bound == nil || err != nil {
		return nil, err
	}
	return job.instanceWith(ctx, *bound, ref.Nonce)
}

// mirrorIn is [Instance.In] for a target that must know the job.
func (i *Instance) mirrorIn(ctx context.Context, target string) (*Instance, error) {
	// A stage that the target has forgotten would seem never to have run.
	if err := refuseForgotten(ctx, target, i.Nonce); err != nil || target == i.Home {
		return i, err
	}
	job, err := OpenJob(ctx, target, i.Name)
	if err != nil {
		return nil, err
	}
	record := instanceRecord{Name: i.Name, Nonce: i.Nonce, Place: target, Origin: i.Origin(), OriginInstance: cmp.Or(i.record.OriginInstance, i.Instance)}
	for {
		// Listed first, so that a twin's mirror is either found or has this number.
		taken, err := numbers(ctx, job.store, "instances")
		if err != nil {
			return nil, err
		}
		if mirror, err := i.In(ctx, target); mirror != nil || err != nil {
			return mirror, err
		}
		mirror, err := job.begin(ctx, slices.Max(append(taken, 0))+1, record)
		if err != nil {
			return nil, err
		}
		if mirror.record == record {
			_, err = job.Bind(ctx, mirrorRequest(i.Nonce), mirror.Instance)
			return mirror, err
		}
	}
}

// Share makes sure that a target knows the job and its stages, and returns its mirror.
func (i *Instance) Share(ctx context.Context, target string) (*Instance, error) {
	mirror, err := i.mirrorIn(ctx, target)
	if err != nil {
		return nil, err
	}
	return mirror, mirror.Learn(ctx, i)
}

// Learn records the stages that only another target of the job knows.
func (i *Instance) Learn(ctx context.Context, other *Instance) error {
	if i.Home == other.Home {
		return nil
	}
	known, err := i.pointers(ctx)
	if err != nil {
		return err
	}
	pointers, err := other.pointers(ctx)
	for _, pointer := range pointers {
		if err == nil && !slices.Contains(known, pointer) {
			err = i.addPointer(ctx, pointer)
		}
	}
	return err
}
