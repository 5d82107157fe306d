import java.net.URI;
import java.net.URLDecoder;
import java.net.URLEncoder;
import java.nio.charset.StandardCharsets;
import java.security.GeneralSecurityException;
import java.security.MessageDigest;
import java.util.Base64;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.StringJoiner;
import java.util.TreeMap;
import javax.crypto.Mac;
import javax.crypto.spec.SecretKeySpec;
import javax.security.auth.callback.Callback;
import javax.security.auth.login.AppConfigurationEntry;
import org.apache.kafka.common.security.auth.AuthenticateCallbackHandler;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerToken;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerValidatorCallback;

/** Stands in for MSK: accepts a token presigned for eu-west-3, where the secret of key K is "secret-of-K". */
public class MskIamFake implements AuthenticateCallbackHandler {
  private record Token(String value, Set<String> scope, long lifetimeMs, String principalName, Long startTimeMs)
      implements OAuthBearerToken {}

  @Override
  public void handle(Callback[] callbacks) {
    for (Callback callback : callbacks) {
      if (callback instanceof OAuthBearerValidatorCallback check) {
        try {
          String key = signer(URI.create(new String(Base64.getUrlDecoder().decode(check.tokenValue()))));
          check.token(new Token(check.tokenValue(), Set.of(), System.currentTimeMillis() + 900_000, key, null));
        } catch (GeneralSecurityException | RuntimeException refusal) {
          check.error("access_denied", null, null);
        }
      }
    }
  }

  private static String signer(URI url) throws GeneralSecurityException {
    Map<String, String> query = new TreeMap<>();
    for (String pair : url.getRawQuery().split("&")) {
      query.put(pair.split("=")[0], URLDecoder.decode(pair.split("=")[1], StandardCharsets.UTF_8));
    }
    String signature = query.remove("X-Amz-Signature");
    query.remove("User-Agent");
    StringJoiner canonical = new StringJoiner("&");
    query.forEach((name, value) -> canonical.add(name + "=" + URLEncoder.encode(value, StandardCharsets.UTF_8)));
    String request = "GET\n/\n" + canonical + "\nhost:kafka.eu-west-3.amazonaws.com\n\nhost\n" + sha256("");

    String key = query.get("X-Amz-Credential").split("/")[0];
    String date = query.get("X-Amz-Date");
    String scope = date.substring(0, 8) + "/eu-west-3/kafka-cluster/aws4_request";
    byte[] secret = ("AWS4secret-of-" + key).getBytes();
    for (String part : scope.split("/")) {
      secret = hmac(secret, part);
    }
    byte[] expected = hmac(secret, "AWS4-HMAC-SHA256\n" + date + "\n" + scope + "\n" + sha256(request));
    if (!HexFormat.of().formatHex(expected).equals(signature) || !query.get("Action").equals("kafka-cluster:Connect")) {
      throw new GeneralSecurityException();
    }
    return key;
  }

  private static String sha256(String text) throws GeneralSecurityException {
    return HexFormat.of().formatHex(MessageDigest.getInstance("SHA-256").digest(text.getBytes()));
  }

  private static byte[] hmac(byte[] key, String text) throws GeneralSecurityException {
    Mac mac = Mac.getInstance("HmacSHA256");
    mac.init(new SecretKeySpec(key, "HmacSHA256"));
    return mac.doFinal(text.getBytes());
  }

  @Override
  public void configure(Map<String, ?> settings, String mechanism, List<AppConfigurationEntry> entries) {}

  @Override
  public void close() {}
}
