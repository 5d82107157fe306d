import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.util.Base64;
import java.util.List;
import java.util.Map;
import java.util.Set;
import javax.security.auth.callback.Callback;
import javax.security.auth.login.AppConfigurationEntry;
import org.apache.kafka.common.security.auth.AuthenticateCallbackHandler;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerToken;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerValidatorCallback;

/** Stands in for Google's Managed Kafka, where the access token of account A is "access-of-A". */
public class GoogleFake implements AuthenticateCallbackHandler {
  private record Token(String value, Set<String> scope, long lifetimeMs, String principalName, Long startTimeMs)
      implements OAuthBearerToken {}

  @Override
  public void handle(Callback[] callbacks) {
    for (Callback callback : callbacks) {
      if (callback instanceof OAuthBearerValidatorCallback check) {
        try {
          check.token(unwrap(check.tokenValue()));
        } catch (IOException | RuntimeException refusal) {
          check.error("invalid_token", null, null);
        }
      }
    }
  }

  private static Token unwrap(String token) throws IOException {
    String[] parts = token.split("\\.");
    JsonNode header = new ObjectMapper().readTree(Base64.getUrlDecoder().decode(parts[0]));
    JsonNode claims = new ObjectMapper().readTree(Base64.getUrlDecoder().decode(parts[1]));
    String account = claims.get("sub").textValue();
    long now = System.currentTimeMillis();
    long expiry = claims.get("exp").longValue() * 1000;
    boolean isValid = parts.length == 3
        && !token.contains("=")
        && header.get("typ").textValue().equals("JWT")
        && header.get("alg").textValue().equals("GOOG_OAUTH2_TOKEN")
        && claims.get("scope").textValue().equals("kafka")
        && claims.get("iat").longValue() * 1000 <= now
        && now < expiry
        && new String(Base64.getUrlDecoder().decode(parts[2])).equals("access-of-" + account);
    if (!isValid) {
      throw new IOException();
    }
    return new Token(token, Set.of(), expiry, account, null);
  }

  @Override
  public void configure(Map<String, ?> settings, String mechanism, List<AppConfigurationEntry> entries) {}

  @Override
  public void close() {}
}
