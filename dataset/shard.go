package dataset

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/lanceflow/lanceflow/dataset/internal/format"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
)

// planVersion is the version of the JSON of sources and shards.
const planVersion = 1

func checkPlanVersion(version int) error {
	if version != planVersion {
		return failure.Unsupported.Errorf("the plan has format version %d, and this build reads %d", version, planVersion)
	}
	return nil
}

// piece is the spans of one input that a shard reads. Nil spans are the whole input, not yet surveyed.
type piece struct {
	input
	Spans []format.Span `json:"spans"`
	Rows  int64         `json:"rows"`
	Bytes int64         `json:"bytes"`
}

func (p *piece) add(part format.Part) {
	if last := len(p.Spans) - 1; last >= 0 && p.Spans[last].End == part.Start {
		p.Spans[last].End = part.End
	} else {
		p.Spans = append(p.Spans, part.Span)
	}
	p.Rows, p.Bytes = addRows(p.Rows, part.Rows), p.Bytes+part.Bytes
}

func (p piece) extent() format.Span {
	return format.Span{Start: p.Spans[0].Start, End: p.Spans[len(p.Spans)-1].End}
}

// Shard is a run of consecutive rows of a [Source]. Its JSON is for storing and sending it, not for looking into.
type Shard struct{ data shardData }

type shardData struct {
	Version int      `json:"version"`
	Label   string   `json:"label"`
	Prefix  string   `json:"prefix,omitempty"` // of all the pieces' URIs; only in JSON
	Pieces  []piece  `json:"pieces"`
	Listing *listing `json:"listing,omitempty"` // in place of pieces that are files as rows
	Limit   int64    `json:"limit,omitempty"`
	Partial bool     `json:"partial,omitempty"`
}

func (s Shard) pieces() ([]piece, error) {
	if s.data.Listing == nil {
		return s.data.Pieces, nil
	}
	pieces, err := s.data.Listing.pieces()
	if err != nil {
		return nil, failure.BadInput.Errorf("shard %q: %w", s.data.Label, err)
	}
	return pieces, nil
}

// Label is a short description for people, such as "part-3.parquet row groups 0-3".
func (s Shard) Label() string { return s.data.Label }

// Rows returns the rows that the shard covers, before the filter and [Shard.Limit], or -1 if the format does not say.
// Deleted rows do not count.
func (s Shard) Rows() (rows int64) {
	if s.data.Listing != nil {
		return s.data.Listing.Files
	}
	for _, p := range s.data.Pieces {
		rows = addRows(rows, p.Rows)
	}
	return rows
}

// Limit returns how many rows the shard gives if the scanner's MaxRows ends within it, and else 0.
func (s Shard) Limit() int64 { return s.data.Limit }

// Bytes returns the stored size of what the shard covers, with all its columns.
func (s Shard) Bytes() (size int64) {
	if s.data.Listing != nil {
		return s.data.Listing.Bytes
	}
	for _, p := range s.data.Pieces {
		size += p.Bytes
	}
	return size
}

// Fragments returns the IDs of the shard's fragments if the source is a Lance dataset.
func (s Shard) Fragments() (ids []uint64) {
	for _, p := range s.data.Pieces {
		if p.URI == "" {
			ids = append(ids, p.ID)
		}
	}
	return ids
}

// Partial reports whether the shard is a range of one fragment of a Lance dataset, instead of whole fragments.
func (s Shard) Partial() bool { return s.data.Partial }

// Range returns the half-open range of physical rows of a shard that is [Shard.Partial].
func (s Shard) Range() (start, end int64) {
	if !s.data.Partial {
		return 0, 0
	}
	extent := s.data.Pieces[0].extent()
	return extent.Start, extent.End
}

// MarshalJSON implements [json.Marshaler].
func (s Shard) MarshalJSON() ([]byte, error) {
	data := s.data
	data.Version, data.Pieces = planVersion, slices.Clone(data.Pieces)
	if n := len(data.Pieces); n > 1 {
		data.Prefix = data.Pieces[0].URI
		for _, p := range data.Pieces {
			for !strings.HasPrefix(p.URI, data.Prefix) {
				data.Prefix = data.Prefix[:strings.LastIndexByte(data.Prefix[:len(data.Prefix)-1], '/')+1]
			}
		}
		for i := range data.Pieces {
			data.Pieces[i].URI = data.Pieces[i].URI[len(data.Prefix):]
		}
	}
	return json.Marshal(data)
}

// UnmarshalJSON implements [json.Unmarshaler].
func (s *Shard) UnmarshalJSON(encoded []byte) error {
	var data shardData
	if err := json.Unmarshal(encoded, &data); err != nil {
		return err
	}
	if err := checkPlanVersion(data.Version); err != nil {
		return err
	}
	for i, p := range data.Pieces {
		if len(p.Spans) == 0 || slices.ContainsFunc(p.Spans, func(s format.Span) bool { return s.Start < 0 || s.End < s.Start }) {
			return failure.BadInput.Errorf("shard %q has a damaged range", data.Label)
		}
		data.Pieces[i].URI = data.Prefix + p.URI
	}
	data.Version, data.Prefix = 0, ""
	s.data = data
	return nil
}

// identity is what decides a shard's rows, given its source.
func (s Shard) identity(ignoreDeletions bool) []byte {
	if s.data.Listing != nil {
		return binary.AppendVarint(slices.Clip(s.data.Listing.Digest), s.data.Limit)
	}
	pieces := slices.Clone(s.data.Pieces)
	for i := range pieces {
		// The stamp covers the size. A fragment's size also grows with columns that are not read.
		pieces[i].Size, pieces[i].Rows, pieces[i].Bytes = 0, 0, 0
		if ignoreDeletions && s.data.Limit == 0 {
			pieces[i].Deletions = ""
		}
	}
	encoded, _ := json.Marshal(shardData{Pieces: pieces, Limit: s.data.Limit}) // strings and numbers cannot fail
	return encoded
}

// label describes pieces, of which the first may be only part of its input.
func label(pieces []piece, f Format, isWhole bool) string {
	first, last := pieces[0], pieces[len(pieces)-1]
	var name string
	switch {
	case first.Path != "":
		name = first.Path
	case first.URI != "":
		// Partitioned files often share their names.
		segments := strings.Split(first.URI, "/")
		start := len(segments) - 1
		for start > max(0, len(segments)-4) && len(first.Partition) > 0 && strings.Contains(segments[start-1], "=") {
			start--
		}
		name = strings.Join(segments[start:], "/")
	case len(pieces) > 1:
		return fmt.Sprintf("fragments %d-%d", first.ID, last.ID)
	default:
		name = fmt.Sprintf("fragment %d", first.ID)
	}
	if extent := first.extent(); !isWhole {
		name += fmt.Sprintf(" %s %d-%d", f.traits().SpanUnit, extent.Start, extent.End-1)
	}
	if len(pieces) > 1 {
		name += fmt.Sprintf(" and %d more", len(pieces)-1)
	}
	return name
}
