package write

import (
	"slices"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/location"
	"github.com/lanceflow/lanceflow/lanceio/internal/tablepb"
)

// Base has the fields of lanceio.Base.
type Base struct {
	ID            uint32 `json:"id"`
	Name          string `json:"name,omitempty"`
	Path          string `json:"path"`
	IsDatasetRoot bool   `json:"is_dataset_root,omitempty"`
}

// BaseOf converts a manifest's record of a base.
func BaseOf(stored *tablepb.BasePath) Base {
	return Base{ID: stored.GetId(), Name: stored.GetName(), Path: stored.GetPath(), IsDatasetRoot: stored.GetIsDatasetRoot()}
}

// message returns nil for a nil base, which stands for the dataset's own folder.
func (b *Base) message() *tablepb.BasePath {
	if b == nil {
		return nil
	}
	stored := &tablepb.BasePath{Id: b.ID, Path: b.Path, IsDatasetRoot: b.IsDatasetRoot}
	if b.Name != "" {
		stored.Name = new(b.Name)
	}
	return stored
}

func (b Base) samePlace(other Base) bool {
	return b.IsDatasetRoot == other.IsDatasetRoot && samePath(b.Path, other.Path)
}

func samePath(a, b string) bool {
	absoluteA, errA := location.Absolute(a)
	absoluteB, errB := location.Absolute(b)
	return a == b || errA == nil && errB == nil && absoluteA == absoluteB
}

func (p *Plan) resolveBases(params Params, stored []*tablepb.BasePath) error {
	var existing []Base
	for _, base := range stored {
		existing = append(existing, BaseOf(base))
	}
	if err := p.setInitialBases(params.InitialBases, existing); err != nil {
		return err
	}
	// An initial base takes the place of an existing one with its id.
	existing = slices.DeleteFunc(existing, func(b Base) bool { return findBase(p.InitialBases, b.ID) != nil })
	for _, id := range params.TargetBases {
		base := findBase(slices.Concat(p.InitialBases, existing), id)
		if base == nil {
			return failure.Invalid.Errorf("target_bases: neither initial_bases nor %s has a base with the id %d", p.URI, id)
		}
		p.Targets = append(p.Targets, *base)
	}
	for _, reference := range params.TargetBaseNamesOrPaths {
		base, ok := matchBase(reference, p.InitialBases, existing)
		if !ok {
			if err := location.Check(reference); err != nil {
				return failure.Invalid.Errorf("target_base_names_or_paths: %w", err)
			}
			return failure.Invalid.Errorf("target_base_names_or_paths: neither initial_bases nor %s has a base with the name or path %q", p.URI, reference)
		}
		p.Targets = append(p.Targets, base)
	}
	for _, base := range p.Targets {
		if err := location.Check(base.Path); err != nil {
			return failure.Invalid.Errorf("base %d: %w", base.ID, err)
		}
	}
	return nil
}

func (p *Plan) setInitialBases(bases, existing []Base) error {
	for _, base := range bases {
		var err error
		if base.Path, err = location.Absolute(base.Path); err != nil {
			return failure.Invalid.Errorf("initial_bases: the path of base %d: %w", base.ID, err)
		}
		if base.ID == 0 {
			return failure.Invalid.Errorf("initial_bases: the base at %s needs an id other than 0", base.Path)
		}
		for _, other := range p.InitialBases {
			if other.ID == base.ID || other.Name == base.Name && base.Name != "" || other.Path == base.Path {
				return failure.Invalid.Errorf("initial_bases: bases %d and %d share an id, a name or a path", other.ID, base.ID)
			}
		}
		if known := findBase(existing, base.ID); !p.registersBases() && (known == nil || !known.samePlace(base)) {
			return failure.Invalid.Errorf("initial_bases: %s has no base %d at %s, and only create and overwrite register bases", p.URI, base.ID, base.Path)
		}
		p.InitialBases = append(p.InitialBases, base)
	}
	return nil
}

func findBase(bases []Base, id uint32) *Base {
	if i := slices.IndexFunc(bases, func(b Base) bool { return b.ID == id }); i >= 0 {
		return &bases[i]
	}
	return nil
}

// matchBase looks through each list in turn, first by name and then by path.
func matchBase(reference string, lists ...[]Base) (Base, bool) {
	for _, bases := range lists {
		i := slices.IndexFunc(bases, func(b Base) bool { return b.Name == reference })
		if i < 0 {
			i = slices.IndexFunc(bases, func(b Base) bool { return samePath(b.Path, reference) })
		}
		if i >= 0 && reference != "" {
			return bases[i], true
		}
	}
	return Base{}, false
}

// registerBases adds the initial bases to those of the version before an overwrite. No file outlives an overwrite,
// so an earlier base can give up its id or its name.
func (p *Plan) registerBases(earlier []*tablepb.BasePath) (all, added []*tablepb.BasePath) {
	for _, stored := range earlier {
		base := BaseOf(stored)
		if findBase(p.InitialBases, base.ID) != nil {
			continue
		}
		if slices.ContainsFunc(p.InitialBases, func(b Base) bool { return b.Name == base.Name }) {
			base.Name = ""
			stored = base.message()
		}
		all = append(all, stored)
	}
	for _, base := range p.InitialBases {
		added = append(added, base.message())
	}
	return append(all, added...), added
}

// target returns the base for the nth file, or nil for the dataset's own folder.
func (p *Plan) target(n uint64) *Base {
	if len(p.Targets) == 0 {
		return nil
	}
	return &p.Targets[n%uint64(len(p.Targets))]
}
