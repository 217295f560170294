package ledger

import (
	"context"
	"path"
	"slices"
	"strings"

	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/internal/job/definition"
)

const placesDir = "places"

// place is a folder in which attempts write. One in the target is relative to it,
// so that a sweep of a copied dataset leaves the original alone.
type place struct {
	InTarget string `json:"in_target,omitempty"`
	URI      string `json:"uri,omitempty"`
	// For is where the target lay when the record was written. Early records lack it.
	For string `json:"for,omitempty"`
	// Real is where symbolic links then led from there, in the record of a folder outside the target.
	Real string `json:"real,omitempty"`
}

// AddPlaces records the folders in which a plan's attempts write. It must precede those writes.
func (s *Stage) AddPlaces(ctx context.Context, uris []string) error {
	for _, uri := range uris {
		p := place{URI: uri, For: s.target, Real: storage.Real(s.target)}
		if relative, inside := strings.CutPrefix(uri, s.target+"/"); inside {
			p = place{InTarget: relative, For: s.target}
		}
		if _, err := create(ctx, s.store, placesDir+"/"+definition.Hash(p)[:idLength]+".json", p); err != nil {
			return err
		}
	}
	return nil
}

// Moved reports whether the stage has worked in another folder, from which its target was moved or copied.
func (s *Stage) Moved(ctx context.Context) (bool, error) {
	places, err := s.places(ctx)
	return slices.ContainsFunc(places, func(p place) bool { return p.For != "" && !storage.SamePlace(p.For, s.target) }), err
}

// ownPlaces leaves out the folders beyond the target that a copy shares with its original.
func (s *Stage) ownPlaces(ctx context.Context) ([]storage.Store, error) {
	places, err := s.places(ctx)
	if err != nil {
		return nil, err
	}
	wasRelinked := slices.ContainsFunc(places, func(p place) bool { return p.Real != "" && p.Real != storage.Real(s.target) })
	var uris []string
	for _, p := range places {
		if p.InTarget != "" {
			uris = append(uris, s.target+"/"+p.InTarget)
		} else if storage.SamePlace(p.For, s.target) && !wasRelinked {
			uris = append(uris, p.URI)
		}
	}
	return openAll(ctx, uris)
}

func openAll(ctx context.Context, uris []string) (stores []storage.Store, _ error) {
	for _, uri := range slices.Compact(slices.Sorted(slices.Values(uris))) {
		store, err := storage.Open(ctx, uri)
		if err != nil {
			return nil, err
		}
		stores = append(stores, store)
	}
	return stores, nil
}

func (s *Stage) places(ctx context.Context) ([]place, error) {
	infos, err := s.store.List(ctx, placesDir)
	if err != nil {
		return nil, err
	}
	var places []place
	for _, info := range infos {
		if strings.HasPrefix(path.Base(info.Key), ".") {
			continue
		}
		p, err := get[place](ctx, s.store, info.Key)
		if err == nil && p.For == "" {
			p.For, err = s.firstTarget(ctx)
		}
		if err != nil {
			return nil, err
		}
		places = append(places, p)
	}
	return places, nil
}

// firstTarget returns where the stage began, as its first plan or claim tells, or "" if both are gone.
func (s *Stage) firstTarget(ctx context.Context) (string, error) {
	plan, err := LoadPlan[struct {
		Stage struct{ Write struct{ URI string } }
	}](ctx, s, 1)
	if !Lost(err) {
		return plan.Header.Stage.Write.URI, err
	}
	outcome, err := s.Outcome(ctx)
	if err != nil || len(outcome.Claims) == 0 {
		return "", err
	}
	return outcome.Claims[0].Result.URI, nil
}
