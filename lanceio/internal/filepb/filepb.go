// Package filepb holds the protobuf messages in a Lance data file.
//
// The messages have Lance's field numbers but names of our own, so that a program
// can link other Lance bindings without a clash in the protobuf registry.
package filepb

import (
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
)

//go:generate sh -c "cd .. && buf generate --path filepb"

// The type URLs under which Lance stores the messages inside an [Encoding].
const (
	ColumnEncodingURL = "/lance.encodings.ColumnEncoding"
	ArrayEncodingURL  = "/lance.encodings.ArrayEncoding"
	PageLayoutURL     = "/lance.encodings21.PageLayout"
)

// Direct wraps a description of a page or column, to be stored in the column's metadata.
func Direct(typeURL string, description proto.Message) (*Encoding, error) {
	value, err := proto.Marshal(description)
	if err != nil {
		return nil, err
	}
	wrapped, err := proto.Marshal(&anypb.Any{TypeUrl: typeURL, Value: value})
	if err != nil {
		return nil, err
	}
	return &Encoding{Location: &Encoding_Direct{Direct: &DirectEncoding{Encoding: wrapped}}}, nil
}
