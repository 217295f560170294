// Package location parses and spells paths and URIs, and knows each store's limits. It links no cloud SDK.
// Workflows call it, so only [ParseAbs], [Absolute] and [Resolve] look at the machine.
//
// A plain path is literal. The path of a URI is percent-decoded, as official Lance and pyarrow do it.
// Keys, the elements given to Join and the name that Split returns are always literal.
package location

import (
	"errors"
	"fmt"
	"net/url"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
)

// The schemes of object stores.
const (
	S3    = "s3"
	GCS   = "gs"
	Azure = "az"
)

var (
	// A known scheme with one slash is a mistyped URI, not a folder whose name ends in a colon.
	schemePattern = regexp.MustCompile(`^(?:([A-Za-z][A-Za-z0-9+.-]*)://|(?i:(s3|gs|az|file)):/)`)
	bucketPattern = regexp.MustCompile(`^[A-Za-z0-9$][A-Za-z0-9._-]*$`)
	pathEscaper   = strings.NewReplacer("%", "%25", "?", "%3F", "#", "%23")
)

// Location is a parsed URI. A local one has only a path.
type Location struct {
	Scheme, Bucket string
	Path           string // decoded and clean; in a bucket, without a slash at either end
}

func (l Location) IsLocal() bool { return l.Scheme == "" }

func (l Location) String() string {
	switch {
	case l.IsLocal():
		return l.Path
	case l.Path == "":
		return l.Scheme + "://" + l.Bucket
	}
	return l.Scheme + "://" + l.Bucket + "/" + pathEscaper.Replace(l.Path)
}

func (l Location) Join(elems ...string) Location {
	if l.IsLocal() {
		l.Path = filepath.Join(l.Path, filepath.Join(elems...))
	} else {
		l.Path = path.Join("/", l.Path, path.Join(elems...))[1:]
	}
	return l
}

func (l Location) IsWithin(prefix Location) bool {
	if l.Scheme != prefix.Scheme || l.Bucket != prefix.Bucket {
		return false
	}
	dir := strings.TrimSuffix(filepath.ToSlash(prefix.Path), "/")
	return dir == "" || strings.HasPrefix(filepath.ToSlash(l.Path)+"/", dir+"/")
}

// Parse reads a path or URI. Its error never shows user info, a query or a fragment.
func Parse(uri string) (Location, error) {
	if uri == "" {
		return Location{}, failure.Invalid.Errorf("a path or URI is empty")
	}
	var match []string
	if strings.Contains(uri, ":/") {
		match = schemePattern.FindStringSubmatch(uri)
	}
	if match == nil {
		return parseLocal(uri)
	}
	scheme, rest := strings.ToLower(match[1]+match[2]), uri[len(match[0]):]
	if scheme == "file" && match[1] == "" {
		rest = "/" + rest
	}
	host, escaped, _ := strings.Cut(rest, "/")
	if err := refuseSecrets(scheme, host, rest); err != nil {
		return Location{}, err
	}
	switch scheme {
	case "file", S3, GCS, Azure:
	case "s3+ddb":
		return Location{}, failure.Invalid.Errorf("s3+ddb:// is not supported: lanceflow cannot commit through DynamoDB, nor through a catalog that manages versions; " +
			"do not write through s3:// instead, since the other writers would not see its commits")
	default:
		return Location{}, failure.Invalid.Errorf("%s:// is not supported: use a local path, file://, s3://, gs:// or az://", scheme)
	}
	decoded, err := url.PathUnescape(escaped)
	if err != nil {
		return Location{}, failure.Invalid.Errorf("%s: a percent sign in a URI must be written %%25", uri)
	}
	if scheme == "file" {
		if host != "" && host != "localhost" {
			return Location{}, failure.Invalid.Errorf("%s: a file URI needs an absolute path, as in file:///data", uri)
		}
		return parseLocal("/" + decoded)
	}
	if match[1] == "" || !bucketPattern.MatchString(host) {
		return Location{}, failure.Invalid.Errorf("%s does not name a bucket: write %s://BUCKET/PATH", uri, scheme)
	}
	decoded = strings.TrimRight(decoded, "/")
	if problem := ObjectKeyProblem(decoded); problem != "" {
		return Location{}, failure.Invalid.Errorf("%q: %s", uri, problem)
	}
	return Location{scheme, host, decoded}, nil
}

func parseLocal(name string) (Location, error) {
	if strings.ContainsRune(name, 0) {
		return Location{}, failure.Invalid.Errorf("%q: a path cannot hold a zero byte", name)
	}
	return Location{Path: filepath.Clean(name)}, nil
}

// refuseSecrets shows nothing of the URI past its scheme: any part of it may be the secret.
func refuseSecrets(scheme, host, rest string) error {
	const advice = "credentials and endpoints come from the worker's environment"
	switch {
	// A secret key may hold slashes, which puts the @ after what looks like the host.
	case strings.Contains(host, "@"), strings.Contains(host, ":") && strings.ContainsAny(rest, "@"):
		return failure.Invalid.Errorf("a URI must not have user info (%s://…@…): %s", scheme, advice)
	case strings.Contains(rest, "?"):
		return failure.Invalid.Errorf("a URI must not have a query (%s://…?…): %s; write a literal ? as %%3F", scheme, advice)
	case strings.Contains(rest, "#"):
		return failure.Invalid.Errorf("a URI must not have a fragment (%s://…#…): write a literal # as %%23", scheme)
	case strings.Contains(host, ":"):
		return failure.Invalid.Errorf("a URI must not have a port or a password (%s://…:…): %s", scheme, advice)
	}
	return nil
}

// KeyProblem says why key does not name something at or below a store's folder, or returns "".
func KeyProblem(key string) string {
	if key == "" {
		return ""
	}
	for part := range strings.SplitSeq(key, "/") {
		if part == "" || part == "." || part == ".." {
			return `a name between slashes cannot be empty, "." or ".."`
		}
	}
	return ""
}

// ObjectKeyProblem also rules out what gocloud would store under a name that other readers do not know.
func ObjectKeyProblem(key string) string {
	switch problem := KeyProblem(key); {
	case problem != "":
		return problem
	case !utf8.ValidString(key), strings.ContainsFunc(key, unicode.IsControl):
		return "an object's name must be UTF-8 text without control characters"
	case strings.Contains(key, "__0x"), strings.Contains(key, "../"):
		return `an object's name cannot hold "__0x" or "../"`
	}
	return ""
}

// Check refuses a URI that [Parse] would refuse.
func Check(uri string) error {
	_, err := Parse(uri)
	return err
}

// CheckPrefixes is [Check] for the places that a worker is allowed to use.
func CheckPrefixes(prefixes []string) error {
	for _, prefix := range prefixes {
		if prefix == "" {
			return errors.New("an allowed prefix is empty")
		}
		if err := Check(prefix); err != nil {
			return fmt.Errorf("allowed prefix: %w", err)
		}
	}
	return nil
}

// Normalize returns the one spelling of a location: a clean path for a local one, and never
// a trailing slash. A relative path stays relative.
func Normalize(uri string) (string, error) {
	l, err := Parse(uri)
	return l.String(), err
}

// IsAbs reports whether uri means the same in every working directory.
func IsAbs(uri string) bool {
	return filepath.IsAbs(uri) || schemePattern.MatchString(uri)
}

// IsLocal reports whether uri is a valid plain path or file URI.
func IsLocal(uri string) bool {
	l, err := Parse(uri)
	return err == nil && l.IsLocal()
}

// NeedsEscaping reports whether uri is in a bucket under a prefix that older releases of official Lance
// percent-encode, so that they would look for a dataset elsewhere than newer ones and we do.
func NeedsEscaping(uri string) bool {
	l, err := Parse(uri)
	return err == nil && !l.IsLocal() && strings.ContainsFunc(l.Path, func(r rune) bool {
		return r > unicode.MaxASCII || strings.ContainsRune(" \"#%<>?[\\]^`{|}~*", r)
	})
}

// Join appends literal path elements to uri and normalizes the result.
// An invalid uri gives an invalid result, for [Parse] to refuse.
func Join(uri string, elems ...string) string {
	if uri == "" {
		return filepath.Join(elems...)
	}
	l, err := Parse(uri)
	if err != nil {
		return uri
	}
	return l.Join(elems...).String()
}

// Split returns the folder that holds uri, and uri's key in that folder.
// The name is empty for a root, a bucket or an invalid uri.
func Split(uri string) (dir, name string) {
	l, err := Parse(uri)
	if err != nil {
		return uri, ""
	}
	if l.IsLocal() {
		_, name = filepath.Split(l.Path)
	} else {
		_, name = path.Split(l.Path)
	}
	if name == "" || name == "." || name == ".." {
		return l.String(), ""
	}
	return l.Join("..").String(), name
}
