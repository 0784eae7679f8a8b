import java.io.ByteArrayInputStream;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpRequest.BodyPublisher;
import java.net.http.HttpRequest.BodyPublishers;
import java.net.http.HttpResponse.BodyHandlers;
import java.util.Collections;

/** Posts events to the URL given, as Java's default client does, and prints each reply. */
public class PostEvents {
    public static void main(String[] arguments) throws Exception {
        var client = HttpClient.newHttpClient();
        var event = "{\"user_id\": \"java\", \"item_id\": \"bean\", \"type\": \"view\"}";
        for (int count : new int[] {1, 5000}) {
            var body = Collections.nCopies(count, event).toString().getBytes();
            var fixed = BodyPublishers.ofByteArray(body);
            var chunked = BodyPublishers.ofInputStream(() -> new ByteArrayInputStream(body));
            for (var publisher : new BodyPublisher[] {fixed, chunked}) {
                var request = HttpRequest.newBuilder(URI.create(arguments[0])).POST(publisher);
                System.out.println(client.send(request.build(), BodyHandlers.ofString()).body());
            }
        }
    }
}
