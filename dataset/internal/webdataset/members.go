package webdataset

import (
	"archive/tar"
	"fmt"
	"path"
	"strings"
	"unicode/utf8"

	"github.com/zeebo/xxh3"

	"github.com/lanceflow/lanceflow/dataset/internal/format"
)

// maxFields stops a tar of unrelated files from becoming a table with a column for each.
const maxFields = 1000

// member is one field of a sample.
type member struct {
	*tar.Header
	key, field   string
	startsSample bool
}

// members streams a tar's members, and checks that they form samples.
type members struct {
	*archive
	// fields are in order of appearance, and places holds the position of each there.
	fields  []string
	places  map[string]int
	samples int64

	key string
	// lastSample has, for each field, the number of the last sample that had it.
	lastSample []int64
	// current has a bit for each of this sample's fields, and earlier the same for each key's hash.
	current uint64
	earlier map[uint64]uint64
}

func openMembers(in format.Input, fetchBytes int64) (*members, error) {
	a, err := openArchive(in, fetchBytes)
	return &members{archive: a, places: map[string]int{}, earlier: map[uint64]uint64{}}, err
}

// split returns no field for an entry that is no part of a sample, such as __meta__/a.json or macOS's ._a.jpg.
func split(header *tar.Header) (key, field string) {
	folder, name := path.Split(header.Name)
	stem, field, _ := strings.Cut(name, ".")
	top, _, _ := strings.Cut(strings.TrimPrefix(header.Name, "./"), "/")
	isFile := header.Typeflag == tar.TypeReg || header.Typeflag == tar.TypeGNUSparse
	if !isFile || stem == "" || strings.HasPrefix(top, "__") && strings.HasSuffix(top, "__") {
		return "", ""
	}
	return folder + stem, strings.ToLower(field)
}

// next returns nil at the end. The member's content can be read until the following call.
func (m *members) next() (*member, error) {
	for {
		header, err := m.archive.next()
		if err != nil {
			return nil, err
		} else if header == nil {
			return nil, m.endSample()
		}
		key, field := split(header)
		if field == "" {
			continue
		} else if !utf8.ValidString(header.Name) {
			return nil, fmt.Errorf("the name of member %q is not UTF-8 text", header.Name)
		}
		found := &member{header, key, field, key != m.key}
		if found.startsSample {
			if err := m.endSample(); err != nil {
				return nil, err
			}
			m.key, m.samples = key, m.samples+1
		}
		return found, m.note(found)
	}
}

func (m *members) note(found *member) error {
	place, isKnown := m.places[found.field]
	if !isKnown {
		if place = len(m.fields); place == maxFields {
			return fmt.Errorf("member %q brings the fields to over %d: all that follows the first dot of a name is its field", found.Name, maxFields)
		}
		m.places[found.field], m.fields, m.lastSample = place, append(m.fields, found.field), append(m.lastSample, 0)
	}
	if m.lastSample[place] == m.samples || found.field == keyColumn {
		return fmt.Errorf("sample %q has the field %q twice", found.key, found.field)
	}
	m.lastSample[place], m.current = m.samples, m.current|1<<(place%64)
	return nil
}

// endSample refuses a key that returns with none of its earlier fields, which would give two halves of a row.
func (m *members) endSample() error {
	if m.current == 0 {
		return nil
	}
	hash := xxh3.HashString(m.key)
	if before, isSeen := m.earlier[hash]; isSeen && before&m.current == 0 {
		return fmt.Errorf("the members of sample %q are not adjacent: pack them in order, as tar --sort=name does", m.key)
	}
	m.earlier[hash], m.current = m.current, 0
	return nil
}
