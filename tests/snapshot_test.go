package tests

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"testing/fstest"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/location"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/internal/testkit/s3test"
	"github.com/lanceflow/lanceflow/internal/testkit/testenv"
)

// Plans and receipt keys hold absolute URIs and change stamps, and a local file's stamp cannot be restored.
// So a snapshot always lies in this bucket, where a stamp depends only on the content.
const snapshotBucket = "releases"

var createSnapshotBucket sync.Once

// snapshot is a job's pipeline, state folder, inputs and targets, which can be saved and put back.
type snapshot struct {
	*workspace
	server *s3test.Server
	store  storage.Store
	// prefix is the snapshot's folder in the bucket, and ${B} in its pipeline.
	prefix string
}

// newSnapshot is empty. The environment must point at the server.
func newSnapshot(t *testing.T, server *s3test.Server, release, name string) *snapshot {
	s := &snapshot{workspace: newWorkspace(t), server: server, prefix: release + "/" + name}
	var err error
	createSnapshotBucket.Do(func() {
		_, err = server.Client().CreateBucket(t.Context(), &s3.CreateBucketInput{Bucket: new(snapshotBucket)})
	})
	require.NoError(t, err)
	s.store, err = storage.Open(t.Context(), s.uri())
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, storage.DeleteAll(context.WithoutCancel(t.Context()), s.store, "")) })
	return s
}

func releasesDir() string { return filepath.Join(testenv.Root(), "tests", "testdata", "releases") }

func (s *snapshot) uri(elements ...string) string {
	return location.Join("s3://"+snapshotBucket+"/"+s.prefix, elements...)
}

// file is where the snapshot's test data with this extension lies.
func (s *snapshot) file(extension string) string {
	return filepath.Join(releasesDir(), s.prefix+extension)
}

// put makes a single request, since an upload in parts gives another stamp.
func (s *snapshot) put(key string, content []byte) {
	_, err := s.server.Client().PutObject(s.t.Context(), &s3.PutObjectInput{
		Bucket: new(snapshotBucket), Key: new(s.prefix + "/" + key), Body: bytes.NewReader(content),
	})
	require.NoError(s.t, err)
}

func (s *snapshot) get(key string) []byte {
	content, err := storage.ReadAll(s.t.Context(), s.store, key)
	require.NoError(s.t, err)
	return content
}

func (s *snapshot) read(name string) string {
	content, err := os.ReadFile(s.path(name))
	require.NoError(s.t, err)
	return string(content)
}

// keys lists the objects whose keys contain part.
func (s *snapshot) keys(part string) (keys []string) {
	objects, err := storage.Walk(s.t.Context(), s.store, "")
	require.NoError(s.t, err)
	for _, object := range objects {
		if strings.Contains(object.Key, part) {
			keys = append(keys, object.Key)
		}
	}
	return keys
}

// upload copies a folder of the workspace to the bucket.
func (s *snapshot) upload(folder string) {
	for _, path := range filesBelow(s.t, s.path(folder)) {
		name := strings.TrimPrefix(path, s.dir+"/")
		s.put(name, []byte(s.read(name)))
	}
}

// startJob starts to run the snapshot's own pipeline, job.yaml.
func (s *snapshot) startJob(args ...string) *process {
	return s.startRun(probeTransform(s.t)+s.read("job.yaml"), append(args, "--set", "B="+s.uri())...)
}

// save packs the snapshot, without the names of the machine that recorded it.
func (s *snapshot) save() {
	hostname, err := os.Hostname()
	require.NoError(s.t, err)
	tools := testenv.ToolsDir(s.t)
	files := fstest.MapFS{"job.yaml": {Data: []byte(s.read("job.yaml")), Mode: 0o644}}
	// A failed run's status quotes the transform's traceback.
	anonymous := strings.NewReplacer(s.dir, "/data", testenv.Root(), "/src", tools, "/tools")
	for _, path := range s.glob(".lanceflow/*/run.json") {
		name := strings.TrimPrefix(path, s.dir+"/")
		files[name] = &fstest.MapFile{Data: []byte(anonymous.Replace(s.read(name))), Mode: 0o644}
	}
	for _, key := range s.keys("") {
		files["bucket/"+key] = &fstest.MapFile{Data: s.get(key), Mode: 0o644}
	}
	for name, file := range files {
		for _, private := range []string{os.TempDir() + "/", testenv.Root(), tools} {
			require.NotContains(s.t, string(file.Data), private, name)
		}
		require.NotRegexp(s.t, `\b`+regexp.QuoteMeta(hostname)+`\b`, string(file.Data), name)
	}

	var packed bytes.Buffer
	compressor := gzip.NewWriter(&packed)
	archive := tar.NewWriter(compressor)
	require.NoError(s.t, errors.Join(archive.AddFS(files), archive.Close(), compressor.Close()))
	require.NoError(s.t, os.WriteFile(s.file(".tar.gz"), packed.Bytes(), 0o666))
}

func (s *snapshot) restore() {
	packed, err := os.ReadFile(s.file(".tar.gz"))
	require.NoError(s.t, err)
	unpacked, err := gzip.NewReader(bytes.NewReader(packed))
	require.NoError(s.t, err)
	for archive := tar.NewReader(unpacked); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return
		}
		require.NoError(s.t, err)
		if header.Typeflag == tar.TypeDir {
			continue
		}
		content, err := io.ReadAll(archive)
		require.NoError(s.t, err)
		if key, inBucket := strings.CutPrefix(header.Name, "bucket/"); inBucket {
			s.put(key, content)
		} else {
			s.write(header.Name, string(content))
		}
	}
}

// eachRelease runs test on the snapshot of this name, for each release that has one.
func eachRelease(t *testing.T, server *s3test.Server, name string, test func(*testing.T, *snapshot)) {
	archives, err := filepath.Glob(filepath.Join(releasesDir(), "*", name+".tar.gz"))
	require.NoError(t, err)
	require.NotEmpty(t, archives, "no release has the snapshot %s", name)
	for _, archive := range archives {
		release := filepath.Base(filepath.Dir(archive))
		t.Run(release, func(t *testing.T) {
			s := newSnapshot(t, server, release, name)
			s.restore()
			test(t, s)
		})
	}
}
