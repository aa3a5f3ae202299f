import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.zip.Deflater;

/** Counts a text's words, and compresses it between buffers in native memory. */
public class Buffers {
    public static void main(String[] args) throws Exception {
        Path path = Path.of(args[0]);
        System.out.println(Files.lines(path).map(line -> line.split(" ")[0]).distinct().count());
        ByteBuffer text = ByteBuffer.allocateDirect(16 << 20);
        FileChannel.open(path).read(text);
        Deflater deflater = new Deflater(1);
        deflater.setInput(text.flip());
        deflater.finish();
        System.out.println(deflater.deflate(ByteBuffer.allocateDirect(16 << 20)));
    }
}
