package schema

import (
	"fmt"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
)

// Version is a version of the Lance file format. Later versions compare greater.
type Version int

// The file versions that can be read and written.
const (
	V2_0 Version = iota //nolint:revive // The underscore stands for the dot.
	V2_1                //nolint:revive
	V2_2                //nolint:revive

	// Stable is the version of new datasets.
	Stable = V2_2
)

// ParseVersion reads a version as users and manifests spell it. The empty text means [Stable].
func ParseVersion(text string) (Version, error) {
	switch text {
	case "2.0":
		return V2_0, nil
	case "2.1":
		return V2_1, nil
	case "2.2":
		return V2_2, nil
	case "stable", "":
		return Stable, nil
	}
	return 0, failure.Unsupported.Errorf("Lance file version %q is not supported: only 2.0, 2.1 and 2.2 (stable) are", text)
}

func (v Version) String() string { return fmt.Sprintf("2.%d", int(v)) }
