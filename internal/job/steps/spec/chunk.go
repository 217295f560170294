package spec

import (
	"errors"
	"fmt"

	"github.com/lanceflow/lanceflow/pipeline"
)

// ChunkColumns returns the columns that a chunk step adds: a chunk's number, start and end.
func ChunkColumns() []string { return []string{"chunk_index", "chunk_start", "chunk_end"} }

func checkChunk(c *pipeline.Chunk) error {
	switch {
	case c.Column == "":
		return errors.New("column is required")
	case c.Size < 1:
		return errors.New("size is required, and must be at least 1")
	case c.Overlap < 0 || c.Overlap >= c.Size:
		return fmt.Errorf("overlap is part of size, so it must be from 0 to %d, not %d", c.Size-1, c.Overlap)
	}
	return CheckNames([]string{c.Column})
}
