import java.io.ByteArrayInputStream;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HexFormat;
import java.util.Properties;
import java.util.StringJoiner;

/** Loads properties files that NUL bytes set apart, and prints each as a line of JSON; null if it is refused. */
public class Load {
  public static void main(String[] arguments) throws Exception {
    for (String file : Files.readString(Path.of(arguments[0]), StandardCharsets.ISO_8859_1).split("\0", -1)) {
      Properties properties = new Properties();
      StringJoiner json = new StringJoiner(",", "{", "}");
      try {
        properties.load(new ByteArrayInputStream(file.getBytes(StandardCharsets.ISO_8859_1)));
        properties.forEach((key, value) -> json.add(quoted(key) + ":" + quoted(value)));
        System.out.println(json);
      } catch (IllegalArgumentException refusal) {
        System.out.println("null");
      }
    }
  }

  private static String quoted(Object text) {
    StringJoiner json = new StringJoiner("", "\"", "\"");
    text.toString().chars().forEach(unit -> json.add("\\u" + HexFormat.of().toHexDigits((char) unit)));
    return json.toString();
  }
}
