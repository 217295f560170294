package sink

import (
	"context"
	"errors"
	"path"

	"github.com/lanceflow/lanceflow/internal/fileset"
	"github.com/lanceflow/lanceflow/lanceio"
	"github.com/lanceflow/lanceflow/pipeline"
)

// Version returns the version of a target that readers see, or 0 if there is none.
func Version(ctx context.Context, write pipeline.Write) (uint64, error) {
	if write.Format == pipeline.FormatLanceFiles {
		set, err := fileset.Open(ctx, write.URI)
		if err != nil {
			return 0, err
		}
		return set.Published(ctx)
	}
	latest, err := lanceio.Open(ctx, write.URI)
	if errors.Is(err, lanceio.ErrNotFound) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	return latest.Version(), nil
}

// FirstNaming returns the lowest version above after that names a data file which matches, or 0.
// It goes by the name that the file was written under, and takes a target of any format.
func FirstNaming(ctx context.Context, uri string, after uint64, matches func(name string) bool) (first uint64, err error) {
	history, err := HistorySince(ctx, uri, after)
	if errors.Is(err, lanceio.ErrNotFound) {
		return firstChangeNaming(ctx, uri, after, matches)
	}
	for _, commit := range history.commits {
		version, err := lanceio.Open(ctx, uri, lanceio.AtVersion(commit.Version))
		if errors.Is(err, lanceio.ErrNotFound) { // a clean-up has come by, after a commit that we have not listed
			return FirstNaming(ctx, uri, commit.Version, matches)
		} else if err != nil {
			return 0, err
		}
		for _, fragment := range version.Fragments() {
			for _, file := range fragment.Files {
				if matches(path.Base(file.URI)) {
					return commit.Version, nil
				}
			}
		}
	}
	return 0, err
}

func firstChangeNaming(ctx context.Context, uri string, after uint64, matches func(name string) bool) (first uint64, err error) {
	set, err := fileset.Open(ctx, uri)
	if err != nil {
		return 0, err
	}
	err = set.Changes(ctx, after, func(version uint64, change *fileset.Change) bool {
		for _, file := range change.Files {
			if matches(path.Base(file.Staged)) {
				first = version
			}
		}
		return first == 0
	})
	return first, err
}
