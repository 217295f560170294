package storage

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"os"
	"strconv"
	"strings"

	gcs "cloud.google.com/go/storage"
	"github.com/googleapis/gax-go/v2"
	"gocloud.dev/blob/gcsblob"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/google"
	"google.golang.org/api/googleapi"
	"google.golang.org/api/option"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
)

var (
	gcsAccountFile = setting{"GOOGLE_SERVICE_ACCOUNT", "GOOGLE_SERVICE_ACCOUNT_PATH"}
	gcsAccountKey  = setting{"GOOGLE_SERVICE_ACCOUNT_KEY"}
	gcsToken       = setting{"GOOGLE_STORAGE_TOKEN", "GOOGLE_BEARER_TOKEN"}
	gcsEndpoint    = setting{"GOOGLE_BASE_URL"}
	gcsAnonymous   = setting{"GOOGLE_SKIP_SIGNATURE"}
	gcsEmulator    = setting{"STORAGE_EMULATOR_HOST"}

	gcsSettings = []setting{gcsAccountFile, gcsAccountKey, gcsToken, gcsEndpoint, gcsAnonymous, gcsEmulator}
)

// gcsAccount is a service account's key file, with the two fields that official Lance adds for another server.
type gcsAccount struct {
	file         []byte
	BaseURL      string `json:"gcs_base_url"`
	DisableOAuth bool   `json:"disable_oauth"`
}

func dialGCS(ctx context.Context, bucket string, s settings) (*connection, error) {
	ctx = context.WithoutCancel(ctx) // the client keeps it, to refresh its token
	retries, err := s.maxRetries()
	if err != nil {
		return nil, err
	}
	account, err := loadGCSAccount(s)
	if err != nil {
		return nil, err
	}
	endpoint, emulator := cmp.Or(s.get(gcsEndpoint), account.BaseURL), s.get(gcsEmulator)
	if emulator != "" {
		if endpoint = emulator; !strings.Contains(emulator, "://") {
			endpoint = "http://" + emulator
		}
	} else if endpoint != "" {
		if err := s.checkEndpoint("GOOGLE_BASE_URL, or the service account's gcs_base_url,", endpoint); err != nil {
			return nil, err
		}
	}
	var transport http.RoundTripper = newTransport()
	if emulator == "" && !account.DisableOAuth && !s.enabled(gcsAnonymous) {
		tokens, err := gcsTokens(ctx, account, s)
		if err != nil {
			return nil, err
		}
		transport = &oauth2.Transport{Source: tokens, Base: transport}
	}
	// The transport authenticates. Left to itself, the SDK would search for credentials again.
	options := []option.ClientOption{option.WithHTTPClient(&http.Client{Transport: transport}), option.WithoutAuthentication()}
	if endpoint != "" {
		options = append(options, option.WithEndpoint(strings.TrimRight(endpoint, "/")+"/storage/v1/"))
	}
	client, err := gcs.NewClient(ctx, options...)
	if err != nil {
		return nil, failure.Invalid.Errorf("the Google Cloud configuration: %w", err)
	}
	// Every write of ours can be repeated, which the SDK cannot know.
	client.SetRetry(gcs.WithPolicy(gcs.RetryAlways), gcs.WithMaxAttempts(retries+1),
		gcs.WithBackoff(gax.Backoff{Initial: firstBackoff, Max: maxBackoff}))
	opened, err := gcsblob.OpenBucket(ctx, nil, bucket, &gcsblob.Options{Client: client})
	if err != nil {
		return nil, err
	}
	return newConnection(opened, gcsUploader{blobUploader{opened}}, endpoint != ""), nil
}

func loadGCSAccount(s settings) (account gcsAccount, err error) {
	account.file = []byte(s.get(gcsAccountKey))
	if name := s.get(gcsAccountFile); name != "" && s.options[gcsAccountKey[0]] == "" {
		if account.file, err = os.ReadFile(name); err != nil {
			// The value stays out of the message, in case it is the key itself.
			return account, failure.Invalid.Errorf("%s must name a readable key file: %s", gcsAccountFile[0], errors.Unwrap(err).Error())
		}
	}
	if len(account.file) > 0 && json.Unmarshal(account.file, &account) != nil {
		return account, failure.Invalid.Errorf("the Google service account's key is not valid JSON")
	}
	return account, nil
}

func gcsTokens(ctx context.Context, account gcsAccount, s settings) (oauth2.TokenSource, error) {
	if token := s.get(gcsToken); token != "" {
		return oauth2.StaticTokenSource(&oauth2.Token{AccessToken: token}), nil
	}
	if len(account.file) > 0 {
		credentials, err := google.CredentialsFromJSONWithType(ctx, account.file, google.ServiceAccount, gcs.ScopeReadWrite)
		if err != nil {
			return nil, failure.Invalid.Errorf("the Google service account's key: %w", err)
		}
		return credentials.TokenSource, nil
	}
	credentials, err := google.FindDefaultCredentials(ctx, gcs.ScopeReadWrite)
	if err != nil {
		return nil, Denied.Errorf("no Google credentials: set GOOGLE_APPLICATION_CREDENTIALS, or GOOGLE_SKIP_SIGNATURE=true for a public bucket: %s", err.Error())
	}
	return credentials.TokenSource, nil
}

type gcsUploader struct{ blobUploader }

// put fits the chunk to the data, where the SDK would take 16 MiB for any object.
func (u gcsUploader) put(ctx context.Context, t target, data []byte, ifAbsent bool) error {
	options := writerOptions(t)
	options.IfNotExist, options.BufferSize = ifAbsent, len(data)+1
	return u.bucket.WriteAll(ctx, t.name, data, options)
}

func gcsReply(err error) (reply, bool) {
	if api, ok := errors.AsType[*googleapi.Error](err); ok {
		return reply{status: api.Code, message: api.Message}, true
	}
	if refused, ok := errors.AsType[*oauth2.RetrieveError](err); ok && refused.Response != nil {
		if status := refused.Response.StatusCode; status == http.StatusBadRequest || status == http.StatusUnauthorized {
			return reply{http.StatusUnauthorized, refused.ErrorCode, "no token was issued for the credentials"}, true
		}
	}
	return reply{}, false
}

func gcsVersion(as func(any) bool) string {
	var generation int64
	var attrs gcs.ObjectAttrs
	var reader *gcs.Reader
	if as(&attrs) {
		generation = attrs.Generation
	} else if as(&reader) {
		generation = reader.Attrs.Generation
	}
	if generation == 0 {
		return ""
	}
	return strconv.FormatInt(generation, 10)
}
