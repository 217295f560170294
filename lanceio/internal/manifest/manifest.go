// Package manifest reads and writes the files that describe a Lance dataset's versions. It does no I/O.
//
// A manifest file is laid out as follows, with little-endian integers:
//
//	u32 length, IndexSection    optional
//	u32 length, Transaction     optional
//	u32 length, Manifest        holds the offsets of the two above
//	u64 offset of the Manifest's length, u16 0, u16 2, "LANC"
package manifest

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"sync"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/lanceio/internal/schema"
	"github.com/lanceflow/lanceflow/lanceio/internal/tablepb"
)

const (
	magic      = "LANC"
	footerSize = 16
)

// writer identifies us. Official Lance "repairs" datasets that name no writer, or an early version of itself.
var writer = &tablepb.WriterVersion{Library: "lanceflow", Version: "1.0.0"}

// Manifest is one version of a dataset. Decoded manifests are shared, and must not be changed.
type Manifest struct {
	*tablepb.Manifest
	// Schema replaces the message's fields and schema metadata.
	Schema *schema.Schema
	// Indexes is the encoded IndexSection, or nil. Copying it verbatim keeps indexes of every kind working.
	Indexes []byte
	// Transaction is the encoded copy of the transaction that made this version, or nil.
	Transaction []byte

	indexOnce sync.Once
	byID      map[uint64]*tablepb.Fragment
}

// New returns the manifest that precedes a dataset's first version.
func New(version schema.Version, stableRowIDs bool) *Manifest {
	m := &Manifest{
		Manifest: &tablepb.Manifest{DataFormat: &tablepb.DataFormat{Format: "lance", Version: version.String()}},
		Schema:   &schema.Schema{},
	}
	if stableRowIDs {
		m.ReaderFlags, m.WriterFlags = flagStableRowIDs, flagStableRowIDs
	}
	return m
}

// Next starts the following version with everything that carries over. Its lists and maps may be changed,
// but the fragments in them are shared. Unknown top-level fields stay behind, since they may be offsets.
func (m *Manifest) Next() *Manifest {
	return &Manifest{
		Manifest: &tablepb.Manifest{
			Version:       m.Version + 1,
			Timestamp:     timestamppb.Now(),
			Writer:        writer,
			ReaderFlags:   m.ReaderFlags & flagStableRowIDs,
			Fragments:     slices.Clone(m.Fragments),
			MaxFragmentId: m.MaxFragmentId,
			NextRowId:     m.NextRowId,
			DataFormat:    m.DataFormat,
			Config:        maps.Clone(m.Config),
			Bases:         slices.Clone(m.Bases),
			TableMetadata: m.TableMetadata,
			Branch:        m.Branch,
		},
		Schema:  m.Schema,
		Indexes: m.Indexes,
	}
}

// Encode fills in the fields, flags and offsets of a manifest from [Manifest.Next], and returns its file.
func (m *Manifest) Encode() ([]byte, error) {
	var file []byte
	add := func(section []byte) *uint64 {
		if section == nil {
			return nil
		}
		offset := uint64(len(file))
		file = append(binary.LittleEndian.AppendUint32(file, uint32(len(section))), section...)
		return &offset
	}
	m.Fields, m.SchemaMetadata = m.Schema.Proto()
	m.setFlags()
	m.IndexOffset, m.TransactionOffset = add(m.Indexes), add(m.Transaction)
	message, err := proto.Marshal(m.Manifest)
	if err != nil {
		return nil, failure.Invalid.Errorf("encode the manifest: %w", err)
	}
	offset := add(message)
	file = binary.LittleEndian.AppendUint64(file, *offset)
	return append(append(file, 0, 0, 2, 0), magic...), nil
}

// Decode parses a manifest file. It does not judge the feature flags: see [Manifest.CheckReadable].
func Decode(file []byte) (*Manifest, error) {
	m, err := decode(file)
	return m, failure.BadInput.Wrap(err)
}

func decode(file []byte) (*Manifest, error) {
	if len(file) < footerSize || !bytes.HasSuffix(file, []byte(magic)) {
		return nil, errors.New("not a Lance manifest, or truncated")
	}
	body := file[:len(file)-footerSize]
	offset := binary.LittleEndian.Uint64(file[len(body):])
	message, ok := section(body, offset)
	if !ok || offset+4+uint64(len(message)) != uint64(len(body)) {
		return nil, errors.New("damaged manifest: its footer and its length disagree")
	}
	m := &Manifest{Manifest: &tablepb.Manifest{}}
	if err := proto.Unmarshal(message, m.Manifest); err != nil {
		return nil, fmt.Errorf("damaged manifest: %w", err)
	}
	if m.IndexOffset != nil {
		if m.Indexes, ok = section(body, *m.IndexOffset); !ok {
			return nil, errors.New("damaged manifest: its index section lies outside the file")
		}
		m.Indexes = bytes.Clone(m.Indexes)
	}
	if offset := cmp.Or(m.LaterTransactionOffset, m.TransactionOffset); offset != nil {
		// A version can be read without its transaction, so a bad offset only means that there is no copy.
		transaction, _ := section(body, *offset)
		m.Transaction = bytes.Clone(transaction)
	}
	var err error
	if m.Schema, err = schema.FromProto(m.Fields, m.SchemaMetadata); err != nil {
		return nil, err
	}
	return m, m.checkFragments()
}

func section(body []byte, offset uint64) ([]byte, bool) {
	if offset > uint64(len(body)) || uint64(len(body))-offset < 4 {
		return nil, false
	}
	length, rest := binary.LittleEndian.Uint32(body[offset:]), body[offset+4:]
	if uint64(length) > uint64(len(rest)) {
		return nil, false
	}
	return rest[:length], true
}

func (m *Manifest) checkFragments() error {
	seen := make(map[uint64]bool, len(m.Fragments))
	for _, f := range m.Fragments {
		switch {
		case f.Id > math.MaxUint32 || seen[f.Id]:
			return fmt.Errorf("damaged manifest: the fragment id %d is repeated or too large", f.Id)
		case f.PhysicalRows > math.MaxUint32 || f.PhysicalRows > 0 && f.Deletions.GetRows() > f.PhysicalRows:
			return fmt.Errorf("damaged manifest: fragment %d has %d rows, %d of them deleted", f.Id, f.PhysicalRows, f.Deletions.GetRows())
		}
		seen[f.Id] = true
	}
	return nil
}

// StorageVersion returns the version of the dataset's data files, or refuses one that we cannot handle.
func (m *Manifest) StorageVersion() (schema.Version, error) {
	if format := m.DataFormat.GetFormat(); format != "" && format != "lance" {
		return 0, failure.Unsupported.Errorf("the data file format %q is not supported", format)
	}
	if version := m.DataFormat.GetVersion(); version != "" {
		return schema.ParseVersion(version)
	}
	if m.WriterFlags&flagEarlyV2 != 0 {
		return schema.V2_0, nil
	}
	return schema.ParseVersion("0.1")
}

// Base returns the base path with this id, or nil.
func (m *Manifest) Base(id uint32) *tablepb.BasePath {
	for _, base := range m.Bases {
		if base.Id == id {
			return base
		}
	}
	return nil
}
