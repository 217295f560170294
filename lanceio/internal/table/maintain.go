package table

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"

	"github.com/google/uuid"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/lanceio/internal/manifest"
	"github.com/lanceflow/lanceflow/lanceio/internal/tablepb"
)

// UpdateConfig commits a version in which these configuration keys are set and removed.
func (t *Table) UpdateConfig(ctx context.Context, read *manifest.Manifest, set map[string]string, remove []string) (*manifest.Manifest, error) {
	if _, err := ParseCleanupPolicy(set); err != nil {
		return nil, err
	}
	// Writers that know the newer form refuse a transaction that has both forms.
	changes := &tablepb.UpdateConfig_Changes{}
	for _, key := range remove {
		if _, ok := set[key]; ok {
			return nil, failure.Invalid.Errorf("the configuration key %q is both set and removed", key)
		}
		changes.Entries = append(changes.Entries, &tablepb.UpdateConfig_Entry{Key: key})
	}
	for _, key := range slices.Sorted(maps.Keys(set)) {
		changes.Entries = append(changes.Entries, &tablepb.UpdateConfig_Entry{Key: key, Value: new(set[key])})
	}
	return t.Commit(ctx, &Commit{
		Identity: Identity{UUID: uuid.NewString(), ReadVersion: read.Version},
		Origin:   Origin(read),
		Check: func(_ *manifest.Manifest, since []*Change) error {
			for _, c := range since {
				if conflict := c.Opaque(); conflict != nil {
					return conflict
				}
				for _, entry := range changes.Entries {
					if c.AllConfig || slices.Contains(c.ConfigKeys, entry.Key) {
						return c.Retryable("it also changed the configuration key %q", entry.Key)
					}
				}
			}
			return nil
		},
		Apply: func(_ context.Context, _, next *manifest.Manifest, _ []*Change) (*tablepb.Transaction, error) {
			config := map[string]string{}
			maps.Copy(config, next.Config)
			maps.Copy(config, set)
			maps.DeleteFunc(config, func(key, _ string) bool { return slices.Contains(remove, key) })
			next.Config = config
			return &tablepb.Transaction{Operation: &tablepb.Transaction_UpdateConfig{UpdateConfig: &tablepb.UpdateConfig{Config: changes}}}, nil
		},
	})
}

// MigrateNames gives every manifest its V2 name. Running it again finishes an interrupted run.
func (t *Table) MigrateNames(ctx context.Context) error {
	if err := t.CheckWritable(); err != nil {
		return err
	}
	// Going round again catches a commit that was under way when we started.
	for {
		infos, err := t.Store.List(ctx, manifest.VersionsDir)
		if err != nil {
			return err
		}
		var old []uint64
		exists := false
		for _, info := range infos {
			version, naming, ok := manifest.ParseKey(info.Key)
			if exists = exists || ok; ok && naming == manifest.V1 {
				old = append(old, version)
			}
		}
		if !exists {
			return t.absent()
		}
		if len(old) == 0 {
			return nil
		}
		if err := Each(ctx, old, t.rename); err != nil {
			return fmt.Errorf("migrate the manifest names of %s: %w", t.URI, err)
		}
	}
}

func (t *Table) rename(ctx context.Context, version uint64) error {
	from, to := manifest.V1.Key(version), manifest.V2.Key(version)
	data, err := storage.ReadAll(ctx, t.Store, from)
	if err != nil {
		return err
	}
	if err = t.publish(ctx, version, to, data); errors.Is(err, fs.ErrExist) {
		var existing []byte
		if existing, err = storage.ReadAll(ctx, t.Store, to); err == nil && !bytes.Equal(existing, data) {
			err = failure.Conflict.Errorf("%s and %s are different commits with the same version number", from, to)
		}
	}
	if err != nil {
		return err
	}
	return t.Store.Delete(ctx, from)
}
