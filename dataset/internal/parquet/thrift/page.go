package thrift

// PageKind tells data pages from the others.
type PageKind int

// The kinds of page.
const (
	DataPage PageKind = iota
	IndexPage
	DictionaryPage
	DataPageV2
)

// Encoding is the layout of a page's values or levels.
type Encoding int

// The encodings that can be read.
const (
	Plain                Encoding = 0
	PlainDictionary      Encoding = 2
	RLE                  Encoding = 3
	DeltaBinaryPacked    Encoding = 5
	DeltaLengthByteArray Encoding = 6
	DeltaByteArray       Encoding = 7
	RLEDictionary        Encoding = 8
	ByteStreamSplit      Encoding = 9
)

// PageHeader precedes each page. No size or count in it is negative.
type PageHeader struct {
	Kind                     PageKind
	Bytes, UncompressedBytes int
	CRC                      uint32
	HasCRC                   bool
	Entries                  int
	Encoding                 Encoding

	RepEncoding, DefEncoding Encoding // DataPage
	RepBytes, DefBytes       int      // DataPageV2, whose levels are never compressed
	Uncompressed             bool     // DataPageV2
}

// ParsePageHeader parses the header that data starts with, and returns its length.
// It fails with ErrShort if more bytes are needed.
func ParsePageHeader(data []byte) (PageHeader, int, error) {
	t := &thrift{data: data, wire: wireStruct}
	var h PageHeader
	found := 0
	for id := range t.fields() {
		switch id {
		case 1:
			h.Kind = PageKind(t.int())
		case 2:
			h.UncompressedBytes = t.int()
		case 3:
			h.Bytes = t.int()
		case 4:
			h.CRC, h.HasCRC = uint32(t.int()), true
		case 5, 7:
			t.pageDetails(&h, id == 5)
		case 8:
			t.pageDetailsV2(&h)
		}
		found |= bit(id)
	}
	t.require(found, 1, 2, 3)
	if h.Kind >= DataPage && h.Kind <= DataPageV2 && h.Kind != IndexPage {
		t.require(found, 5+int(h.Kind))
	}
	if h.Bytes|h.UncompressedBytes|h.Entries|h.RepBytes|h.DefBytes < 0 {
		t.fail(errMalformed)
	}
	return h, len(data) - len(t.data), t.err
}

// pageDetails reads the header of a version 1 data page or of a dictionary, which start alike.
func (t *thrift) pageDetails(h *PageHeader, hasLevels bool) {
	found := 0
	for id := range t.fields() {
		switch {
		case id == 1:
			h.Entries = t.int()
		case id == 2:
			h.Encoding = Encoding(t.int())
		case id == 3 && hasLevels:
			h.DefEncoding = Encoding(t.int())
		case id == 4 && hasLevels:
			h.RepEncoding = Encoding(t.int())
		}
		found |= bit(id)
	}
	t.require(found, 1, 2)
}

func (t *thrift) pageDetailsV2(h *PageHeader) {
	found := 0
	for id := range t.fields() {
		switch id {
		case 1:
			h.Entries = t.int()
		case 4:
			h.Encoding = Encoding(t.int())
		case 5:
			h.DefBytes = t.int()
		case 6:
			h.RepBytes = t.int()
		case 7:
			h.Uncompressed = !t.bool()
		}
		found |= bit(id)
	}
	t.require(found, 1, 4, 5, 6)
}
